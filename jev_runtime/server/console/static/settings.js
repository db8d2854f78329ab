// A task's settings: the limits that it must keep, and whether it keeps texts.

import { call, redefine, taskPath } from "./api.js";
import { ask, button, checkbox, field, fill, h, select } from "./dom.js";
import { KEEP_TEXTS, errorField } from "./tasks.js";
import { optionsOf } from "./words.js";

export function settingsButton(page, task) {
  async function change() {
    const limits = structuredClone({ max_error: task.max_error, max_miss: task.max_miss, targets: task.targets });
    const before = JSON.stringify(limits);
    let { record } = task;
    const missHint = "Of any one answer's texts, automated as something else. If empty, twice the mistakes.";
    const form = [
      errorField(task.max_error, (rate) => (limits.max_error = rate)),
      percentField("Most missed, in %", task.max_miss, (rate) => (limits.max_miss = rate), missHint),
      Object.entries(task.questions).map(([id, question]) => targetsPart(limits.targets, id, question)),
      // A task with a teacher keeps the texts that the teacher labels, so it cannot say false.
      checkbox(KEEP_TEXTS, record, (on) => (record = on || (task.teacher ? null : false))),
    ];
    async function save() {
      await redefine(task, { ...limits, record });
      if (JSON.stringify(limits) !== before && task.examples) await call("POST", taskPath(task.name, "/learn"), {});
    }
    if (await ask("Settings", form, "Save", save)) await page.reload();
  }
  return button("Settings", change);
}

/** Edits `targets` in place, one option at a time. */
function targetsPart(targets, id, question) {
  const [names, place] = [optionsOf(question), h("div.row")];
  // An id or an option may be named like a property that every object has.
  const entry = (within, key) => (Object.hasOwn(within, key) ? within[key] : undefined);
  const made = (within, key) => entry(within, key) ?? Object.defineProperty(within, key, { value: {}, enumerable: true })[key];
  const options = () => entry(targets, id)?.options ?? {};

  function show(name) {
    const limit = (label, key) =>
      percentField(label, entry(options(), name)?.[key], (rate) => (made(made(made(targets, id), "options"), name)[key] = rate));
    fill(place, limit("Wrong when it says this, in %", "max_error"), limit("Its texts missed, in %", "max_miss"));
  }
  const first = names.find((name) => entry(options(), name)) ?? names[0];
  show(first);
  const levels = names.slice(1).map((_, by) => [by, ["Exactly right", "Within one level"][by] ?? `Within ${by} levels`]);
  return h(
    "details",
    { open: Boolean(entry(targets, id)) },
    h("summary", `Targets for “${id}”`),
    h(
      "div.stack",
      question.type === "score" &&
        field("Counts as right", select(levels, entry(targets, id)?.tolerance ?? 0, (by) => (made(targets, id).tolerance = Number(by)))),
      field("Answer", select(names.map((name) => [name, name]), first, show), "Each answer can have limits of its own. All are certified together."),
      place,
    ),
  );
}

function percentField(label, share, change, hint) {
  const value = share ? Number((share * 100).toPrecision(10)) : "";
  const oninput = (event) => change(Number(event.target.value) / 100 || null);
  return field(label, h("input", { type: "number", min: 0.01, max: 99, step: "any", value, oninput }), hint);
}
