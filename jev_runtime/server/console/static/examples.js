// A task's examples: find, correct and delete them.

import { labelsOf } from "./answers.js";
import { call, taskPath } from "./api.js";
import { ask, button, checkbox, empty, field, fill, h, link, load, said, select, toast } from "./dom.js";
import { learnButton } from "./task.js";
import { taskHeading } from "./tasks.js";
import { count, optionsOf } from "./words.js";

const PAGE = 25;
const NONE = "\u001f"; // stands for "none of these" in a menu, since no option is named so
const SOURCES = { upload: "Uploaded", person: "From review or a correction", model: "Model-labelled" };

export async function examplesPage(page) {
  const task = await page.get(taskPath(page.name));
  const filters = Object.fromEntries(["search", "label", "suggested", "offset"].map((name) => [name, page.query.get(name) ?? ""]));
  const [list, changed] = [h("div.stack"), h("div")];
  const manages = page.may("manage");

  function show(changes) {
    page.remember(Object.assign(filters, { offset: "" }, changes));
    return load(list, found);
  }

  async function found() {
    const query = new URLSearchParams([["limit", PAGE], ...Object.entries(filters).filter(([, value]) => value)]);
    const { examples, count: total } = await page.get(taskPath(task.name, `/examples?${query}`));
    const offset = Number(filters.offset);
    if (!total && (filters.search || filters.label || filters.suggested)) return empty("Nothing matches", "Try fewer words, or any label.");
    if (!total) {
      const teach = manages && link("Add examples from a file", `#/tasks/${task.name}/teach`, "primary");
      return empty("No examples yet", "An example is a text with its right answers.", teach);
    }
    const turn = (label, to) => button(label, () => show({ offset: to }).then(() => list.scrollIntoView()));
    return [
      h("p.hint", { role: "status" }, `${count(Math.min(offset + 1, total))} to ${count(offset + examples.length)} of ${count(total)}`),
      h("ul.card.examples", examples.map(item)),
      h("div.actions", offset > 0 && turn("Previous", Math.max(0, offset - PAGE)), offset + PAGE < total && turn("Next", offset + PAGE)),
    ];
  }

  function noteChange(text) {
    toast(text);
    fill(changed, h("div.notice.heading", "Changes count once the task has learned again.", learnButton(page, "primary")));
  }

  function item(example) {
    const path = taskPath(task.name, `/examples/${example.id}`);
    async function correct() {
      const labels = Object.fromEntries((example.suggested ?? []).map((id) => [id, example.labels[id]])); // to save confirms them
      const form = Object.entries(task.questions).map(([id, question]) =>
        labelField(id, question, example.labels[id], (label) => (labels[id] = label)),
      );
      const save = () => Object.keys(labels).length && call("PUT", path, { labels });
      if (!(await ask("Correct the label", [said(example.state, "blockquote"), form], "Save", save))) return;
      const mended = item({ ...example, suggested: undefined, labels: { ...example.labels, ...labels } });
      row.replaceWith(mended);
      mended.querySelector("button").focus();
      if (Object.keys(labels).length) noteChange("Saved.");
    }
    async function remove() {
      const act = () => call("DELETE", path);
      if (!(await ask("Delete this example?", said(example.state, "blockquote"), "Delete", act, "danger"))) return;
      noteChange("Deleted.");
      await load(list, found);
    }
    const labels = Object.entries(example.labels).map(([id, label]) =>
      h("span.badge.none", Object.keys(task.questions).length > 1 && `${id}: `, said(labelsOf(label))),
    );
    const row = h(
      "li",
      h("div", said(example.state, "p.excerpt"), h("p.actions", labels, h("span.hint", example.suggested ? "Suggested, and not confirmed" : SOURCES[example.source]))),
      manages && h("div.actions", button("Correct", correct, "quiet"), button("Delete", remove, "quiet")),
    );
    return row;
  }

  let typing;
  function oninput(event) {
    clearTimeout(typing);
    typing = setTimeout(() => page.signal.aborted || show({ search: event.target.value }), 300);
  }
  const names = [...new Set(Object.values(task.questions).flatMap(optionsOf))];
  load(list, found);
  return [
    taskHeading(page, task, "Examples"),
    h(
      "div.stack",
      h(
        "div.row",
        field("Search", h("input", { type: "search", dir: "auto", value: filters.search, oninput })),
        field("Label", select([["", "Any"], ...names.map((name) => [name, name])], filters.label, (label) => show({ label }))),
        checkbox("Not confirmed", Boolean(filters.suggested), (on) => show({ suggested: on ? "true" : "" })),
      ),
      changed,
      list,
    ),
  ];
}

function labelField(id, question, label, change) {
  const options = optionsOf(question);
  if (question.type !== "set") {
    const given = options.includes(label) ? label : label?.length === 0 ? NONE : "";
    const choices = [...(given ? [] : [["", "No label"]]), ...options.map((name) => [name, name]), [NONE, "None of these"]];
    return field(id, select(choices, given, (name) => change(name === NONE ? [] : name || undefined)));
  }
  const tags = new Set(options.filter((name) => label?.includes(name)));
  const toggle = (name, on) => (on ? tags.add(name) : tags.delete(name), change([...tags]));
  return h("fieldset", h("legend", id), options.map((name) => checkbox(said(name), tags.has(name), (on) => toggle(name, on))));
}
