// One task: whether it can be automated, what would improve it, and how it is doing.

import { badge } from "./answers.js";
import { call, pause, taskPath } from "./api.js";
import { ask, button, card, empty, fill, h, link, notices, problem, progress, table, toast } from "./dom.js";
import { questionPart, useVersion } from "./quality.js";
import { settingsButton } from "./settings.js";
import { taskHeading } from "./tasks.js";
import { candidateCard } from "./versions.js";
import { count, moment, percent } from "./words.js";

const ORIGINS = { defined: "Changed", learned: "Learned", imported: "Imported", rejected: "Learned, but was no better", candidate: "Learned as a candidate" };

export async function taskPage(page) {
  const [task, { versions }, { hours }] = await Promise.all(
    ["", "/versions", "/traffic"].map((rest) => page.get(taskPath(page.name, rest))),
  );
  const [manages, isLearning] = [page.may("manage"), task.state === "learning"];
  const taught = Object.entries(task.quality);
  const teach = manages && link("Add examples", `#/tasks/${task.name}/teach`);
  const learn = manages && task.examples > 0 && !isLearning && learnButton(page, "plain", taught.length ? "Learn again" : undefined);
  const untaught = Object.keys(task.questions).filter((id) => !Object.hasOwn(task.quality, id));
  const names = untaught.map((id) => `“${id}”`).join(", ");
  return [
    taskHeading(page, task, "Overview", manages && [taught.length > 0 && [teach, learn, !isLearning && tuneButton(page, task)], settingsButton(page, task)]),
    h(
      "div.stack",
      isLearning && learning(page, task),
      task.error && problem(new Error(`Learning failed, and version ${task.version} still answers: ${task.error}`)),
      task.candidate && candidateCard(page, task, versions.find(({ version }) => version === task.candidate)),
      notices(task.drift.reasons.map((reason) => `Drift: ${reason}.`)),
      taught.map(([id, quality]) => questionPart(page, task, id, quality, hours[id])),
      untaught.length > 0 &&
        !isLearning &&
        empty(
          taught.length ? "Some questions are not taught yet" : "Not taught yet",
          `Until it has learned from labelled examples, the general model answers ${names}, with no guarantee.`,
          !taught.length && [teach, learn],
        ),
      card("Versions", versionsTable(page, versions), learn && taught.length > 0 && h("div", learnButton(page, "plain", "Learn a candidate, to compare first", false))),
      manages && h("div", deleteButton(task)),
    ),
  ];
}

export const learnButton = (page, kind, label = "Learn from its examples", serve = true) =>
  button(
    label,
    async () => {
      await call("POST", taskPath(page.name, "/learn"), { serve });
      if (location.hash === `#/tasks/${page.name}`) await page.reload();
      else location.hash = `#/tasks/${page.name}`;
    },
    kind,
  );

function tuneButton(page, task) {
  const minutes = Math.ceil(task.tuning_seconds / 60);
  async function tune() {
    const text = [
      h("p", "Tuning trains the model's top layers on your examples. It helps most where the answer lies in tone or phrasing."),
      h("p", "The task keeps answering meanwhile, and you can stop at any time. The result is used only if it measures better."),
    ];
    const start = () => call("POST", taskPath(page.name, "/learn"), { tune: true });
    if (await ask(`Tune ${task.name}?`, text, "Tune it", start)) await page.reload();
  }
  return button(`Tune${task.tuned ? " again" : ""}${minutes ? ` (about ${count(minutes, "minute")})` : ""}`, tune, "plain");
}

function learning(page, task) {
  const place = h("div");
  async function follow() {
    while (task.state === "learning") {
      const { step = "waiting to start", done, total } = task.progress ?? {};
      const text = step[0].toUpperCase() + step.slice(1) + (total ? `: ${count(done)} of ${count(total)}` : "…");
      fill(place, progress(text, done, total));
      await pause(1, page.signal);
      task = await page.get(taskPath(task.name));
    }
    toast(task.error ? "Learning failed." : `Version ${task.candidate ?? task.version} is ready.`, Boolean(task.error));
    await page.reload();
  }
  follow().catch((error) => error.name === "AbortError" || fill(place, problem(error, page.reload)));
  const stop = page.may("manage") && h("div", button("Stop", () => call("POST", taskPath(task.name, "/stop")), "plain"));
  return card("Learning", place, h("p.hint", "It goes on if you leave this page."), stop);
}

function versionsTable(page, versions) {
  const rows = versions.toReversed().map(({ version, serving, created, origin, note, quality, tuned }) => [
    version,
    serving
      ? badge("good", "In use")
      : page.may("manage") && button("Use", () => useVersion(page, version), "plain", { "aria-label": `Use version ${version}` }),
    Object.values(quality).map(({ accuracy }) => percent(accuracy, 1)).join(", ") || "–",
    h("div.wide", version ? ORIGINS[origin] : "Created", tuned && ", tuned", h("p.hint", moment(created), note && ` · ${note}`)),
  ]);
  return table("Versions", ["Version", "State", "Right", "What happened"], rows);
}

function deleteButton(task) {
  async function remove() {
    const text = h("p", `Its ${count(task.examples, "example")} and all its versions go with it, for good.`);
    if (await ask(`Delete ${task.name}?`, text, "Delete", () => call("DELETE", taskPath(task.name)), "danger")) {
      location.hash = "#/tasks";
    }
  }
  return button("Delete the task", remove, "quiet");
}
