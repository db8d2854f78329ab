// One task: whether it can be automated, what would improve it, and how it is doing.

import { badge } from "./answers.js";
import { call, pause, redefine, taskPath } from "./api.js";
import { curveChart, trafficChart } from "./charts.js";
import { ask, button, card, checkbox, empty, fill, h, link, notices, problem, progress, said, table, toast } from "./dom.js";
import { KEEP_TEXTS, errorField, taskHeading } from "./tasks.js";
import { count, moment, percent, plain } from "./words.js";

const ORIGINS = { defined: "Settings changed", learned: "Learned", imported: "Imported", rejected: "Learned, but was no better" };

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
    taskHeading(page, task, "Overview", manages && [taught.length > 0 && [teach, learn], settingsButton(page, task)]),
    h(
      "div.stack",
      isLearning && learning(page, task),
      task.error && problem(new Error(`Learning failed, and version ${task.version} still answers: ${task.error}`)),
      notices(task.drift.reasons.map((reason) => `Drift: ${reason}.`)),
      taught.map(([id, quality]) => questionPart(page, task, id, quality, hours[id])),
      untaught.length > 0 &&
        !isLearning &&
        empty(
          taught.length ? "Some questions are not taught yet" : "Not taught yet",
          `Until it has learned from labelled examples, the general model answers ${names}, with no guarantee.`,
          !taught.length && [teach, learn],
        ),
      card("Versions", versionsTable(page, versions)),
      manages && h("div", deleteButton(task)),
    ),
  ];
}

export const learnButton = (page, kind, label = "Learn from its examples") =>
  button(
    label,
    async () => {
      await call("POST", taskPath(page.name, "/learn"), {});
      if (location.hash === `#/tasks/${page.name}`) await page.reload();
      else location.hash = `#/tasks/${page.name}`;
    },
    kind,
  );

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
    toast(task.error ? "Learning failed." : `Version ${task.version} is ready.`, Boolean(task.error));
    await page.reload();
  }
  follow().catch((error) => error.name === "AbortError" || fill(place, problem(error, page.reload)));
  return card("Learning", place, h("p.hint", "It goes on if you leave this page."));
}

/** A tone, a short answer to "can I automate this?", and a sentence. */
function verdict(task, id, { guarantee, examples, examples_needed: needed }) {
  const limit = percent(task.max_error, 1);
  if (!task.max_error) return ["none", "No guarantee was asked for", "Choose in Settings how many mistakes you can accept."];
  if (task.drift.questions[id]?.stopped) {
    return ["bad", "Not now", `Checks found over ${limit} of automated answers wrong, so it has stopped automating. Review newer texts.`];
  }
  if (guarantee) {
    const wrong = task.teacher ? "will differ from its teacher's" : "will be wrong";
    return [
      "good",
      `Yes, for about ${percent(guarantee.accepted)} of texts`,
      `If new texts are like your examples, then with ${percent(guarantee.confidence)} confidence under ${limit} of ` +
        `the automated answers ${wrong}. That was tested on ${count(guarantee.rows, "example")} that it never learned from.`,
    ];
  }
  const cure = needed
    ? `It has ${count(examples, "example")}, and needs about ${count(needed)}.`
    : "Learn again if the limit is new. Otherwise mend the labels, add examples, or accept more mistakes.";
  return ["warn", "Not yet", `It cannot yet promise under ${limit} wrong. ${cure}`];
}

function questionPart(page, task, id, quality, hours) {
  const [tone, answer, why] = verdict(task, id, quality);
  const examples = (query, label) =>
    page.may("review") ? h("a", { href: `#/tasks/${task.name}/examples?${new URLSearchParams(query)}` }, label) : label;
  const figure = (value, text) => h("div", h("dt", text), h("dd", value));
  const { confusions, suspect_labels: suspects, options_without_examples: lacking } = quality;
  const watched = task.drift.questions[id];
  const isSet = task.questions[id].type === "set";
  const confused = confusions.map((c) => [isSet ? said(c.label) : examples({ label: c.label }, said(c.label)), said(c.answer), count(c.count)]);
  const doubted = suspects.map((s) => [examples({ search: s.state }, said(s.state, "div.excerpt")), said(s.label), said(s.answer)]);
  return [
    h(
      "section.card.split",
      h(
        "div.stack",
        h("h2", "Can I automate ", said(`“${plain(task.questions[id].instructions ?? id)}”`), "?"),
        h(`p.headline.${tone}`, answer),
        h("p", why),
        h(
          "dl.figures",
          figure(percent(quality.accuracy), "right, of all texts"),
          quality.pool_rows > 0 && figure(percent(quality.pool_accuracy), "right, before learning"),
          figure(count(quality.examples), "examples"),
        ),
        quality.source === "pool" && h("p.hint", "The general model did better than what was learned, so it still answers."),
        lacking.length > 0 && notices([`No examples yet for: ${lacking.slice(0, 12).join(", ")}${lacking.length > 12 ? "…" : "."}`]),
      ),
      quality.curve.length > 0 &&
        h(
          "div",
          curveChart(id, quality, task.max_error),
          h("p.hint", `The line is estimated from the examples.${quality.guarantee ? " The dot is where it works, as tested." : ""}`),
        ),
    ),
    h(
      "div.columns",
      card(
        "Most confused",
        confused.length ? table(`Confusions of ${id}`, ["Labelled", "Answered", "Times"], confused) : h("p.hint", "None to show."),
      ),
      card(
        "Traffic and drift",
        hours ? trafficChart(id, hours) : h("p.hint", "No decisions yet. Once it is in use, they are counted here by the hour."),
        watched?.audits && h("p", `Of ${count(watched.audits)} automated answers checked at random, ${percent(watched.audited_error, 1)} were wrong.`),
        hours && !task.drift.alarm && h("p.hint", "No sign that the texts have changed."),
      ),
    ),
    page.may("review") &&
      card(
        "Labels that look wrong",
        doubted.length ? table(`Suspect labels of ${id}`, ["Text", "Labelled", "Looks like"], doubted) : h("p.hint", "None."),
      ),
  ];
}

function versionsTable(page, versions) {
  async function use(version) {
    const text = h("p", "Every decision with this task will use it within seconds. You can come back.");
    const act = () => call("POST", taskPath(page.name, "/rollback"), { version });
    if (await ask(`Use version ${version}?`, text, "Use it", act)) await page.reload();
  }
  const rows = versions.toReversed().map(({ version, serving, created, origin, note, quality }) => [
    version,
    serving
      ? badge("good", "In use")
      : page.may("manage") && button("Use", () => use(version), "plain", { "aria-label": `Use version ${version}` }),
    Object.values(quality).map(({ accuracy }) => percent(accuracy, 1)).join(", ") || "–",
    h("div.wide", version ? ORIGINS[origin] : "Created", h("p.hint", moment(created), note && ` · ${note}`)),
  ]);
  return table("Versions", ["Version", "State", "Right", "What happened"], rows);
}

function settingsButton(page, task) {
  async function change() {
    const changes = { max_error: task.max_error, record: task.record };
    const form = [
      errorField(task.max_error, (rate) => (changes.max_error = rate)),
      checkbox(KEEP_TEXTS, task.record, (on) => (changes.record = on)),
    ];
    async function save() {
      await redefine(task, changes);
      if (changes.max_error !== task.max_error && task.examples) await call("POST", taskPath(task.name, "/learn"), {});
    }
    if (await ask("Settings", form, "Save", save)) await page.reload();
  }
  return button("Settings", change);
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
