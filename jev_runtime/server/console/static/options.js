// A task's options: rename, merge, split, remove and add them, and find those that it lacks.

import { call, taskPath } from "./api.js";
import { ask, button, card, checkbox, empty, field, h, link, load, notices, said, select, table, toast } from "./dom.js";
import { taskHeading } from "./tasks.js";
import { count, optionsOf, plain } from "./words.js";

const MOST_TOPICS = 20;

export async function optionsPage(page) {
  const task = await page.get(taskPath(page.name));
  const questions = Object.entries(task.questions).filter(([, { type }]) => type !== "noul");
  const extendable = questions.filter(([, { type }]) => type !== "score").map(([id]) => id);
  const { count: waiting } = await page.get(taskPath(task.name, "/examples?suggested=true&limit=1"));

  /** Asks first. `changes` gives the request, once the form has been filled in. */
  async function change(title, form, agree, changes, kind) {
    const act = async () => {
      const { state } = await call("POST", taskPath(task.name, "/options"), changes());
      toast(state === "learning" ? "Changed. The task is learning again." : "Changed.");
    };
    if (await ask(title, form, agree, act, kind)) await page.reload();
  }

  function optionsCard([question, asked]) {
    const [names, figures] = [optionsOf(asked), task.quality[question]?.options ?? {}];
    const examplesOf = (name) => (Object.hasOwn(figures, name) ? count(figures[name].examples) : "–");

    function rename(name) {
      const input = nameInput(name);
      const form = field("New name", input, "Its examples and its guarantee stay. Programs get the new name at once.");
      return change(`Rename “${name}”`, form, "Rename", () => {
        const to = input.value.trim();
        if (to !== name && names.includes(to)) throw new Error("Another option has that name. To join the two, use Merge.");
        return { question, rename: { [name]: to } };
      });
    }
    function merge(name) {
      const others = names.filter((other) => other !== name);
      const into = select(others.map((other) => [other, other]), others[0], () => {});
      const form = field("Merge into", into, "Its examples move there, and this cannot be undone. Nothing is automated until the task has learned again.");
      return change(`Merge “${name}”`, form, "Merge", () => ({ question, rename: { [name]: into.value } }));
    }
    function split(name) {
      const input = h("textarea", { rows: 3, required: true, dir: "auto" });
      const form = field("New options, one on each line", input, "Its examples go to Review, each with a suggestion. Names that say what they mean give better ones.");
      const lines = () => input.value.split("\n").map((line) => line.trim()).filter(Boolean);
      return change(`Split “${name}”`, form, "Split", () => ({ question, split: { [name]: lines() } }));
    }
    function remove(name) {
      const fate = asked.type === "set" ? "Its examples lose this tag" : "Its examples will teach the task what is off topic";
      const text = h("p", `${fate}, and this cannot be undone. If they belong to another option, use Merge.`);
      return change(`Remove “${name}”?`, text, "Remove", () => ({ question, remove: [name] }), "danger");
    }
    function add() {
      const input = nameInput("");
      const form = field("Name", input, "Until it has examples, it is known by its name alone.");
      return change("Add an option", form, "Add", () => ({ question, add: { [input.value.trim()]: {} } }));
    }

    const actions = { Rename: rename, Merge: names.length > 2 && merge, Split: asked.type === "choice" && split, Remove: asked.type !== "score" && names.length > 2 && remove };
    const buttons = (name) =>
      Object.entries(actions).map(([label, act]) => act && button(label, () => act(name), "quiet", { "aria-label": `${label} ${name}` }));
    const rows = names.map((name) => [said(name), examplesOf(name), h("div.actions", page.may("manage") && buttons(name))]);
    return card(
      said(plain(asked.instructions ?? question)),
      h("div.tall", table(`Options of ${question}`, ["Option", "Examples", "Change"], rows)),
      page.may("manage") && asked.type !== "score" && h("div", button("Add an option", add)),
    );
  }

  function makeOption(topic) {
    const [input, kept] = [nameInput(topic.words.slice(0, 2).join(" ")), new Set(topic.texts)];
    let [question, accept] = [extendable[0], false];
    const boxes = topic.texts.map((text) => checkbox(said(text.state, "span.excerpt"), true, (on) => (on ? kept.add(text) : kept.delete(text))));
    const form = [
      extendable.length > 1 && field("Question", select(extendable.map((id) => [id, id]), question, (id) => (question = id))),
      field("Option", input, "A new name, or that of an option which these texts belong to."),
      h("fieldset.ticks", h("legend", "Its texts"), boxes),
      checkbox("Accept the ticked texts now, without reviewing each", accept, (on) => (accept = on)),
      h("p.hint", "Texts that are accepted together teach the task, but never count towards its guarantee."),
    ];
    const ids = () => [...kept].map((text) => text.decision_id);
    return change("Make it an option", form, "Make it", () => ({ question, add: { [input.value.trim()]: { decision_ids: ids(), accept } } }));
  }

  async function topics() {
    const { topics, texts } = await page.get(taskPath(task.name, "/topics"));
    if (!topics.length) return h("p.hint", `No topics yet, among ${count(texts, "text")} that it is unsure of.`);
    const item = (topic) =>
      h(
        "li",
        h("div", h("h3", said(topic.words.join(", ")), h("span.hint", ` ${count(topic.size, "text")}`)), topic.typical.map((state) => said(state, "p.excerpt"))),
        page.may("manage") && extendable.length > 0 && h("div.actions", button("Make it an option", () => makeOption(topic), "quiet")),
      );
    return h("ul.examples.topics", topics.slice(0, MOST_TOPICS).map(item));
  }

  const found = h("div");
  const about = "The texts that the task is unsure of, grouped by what they are about. A large topic may be an option that it lacks.";
  const unconfirmed = `${count(waiting, "example")} ${waiting === 1 ? "has a label" : "have labels"} that nobody has confirmed.`;
  return [
    taskHeading(page, task, "Options"),
    h(
      "div.stack",
      waiting > 0 && h("div.notice.heading", unconfirmed, link("See them", `#/tasks/${task.name}/examples?suggested=true`)),
      questions.map(optionsCard),
      !questions.length && empty("No options to change", "A yes/no question always has the same two."),
      card(
        "Topics",
        h("p.hint", about),
        task.record
          ? [h("div", button("Find topics", () => load(found, topics, "Reading the texts…"))), found]
          : notices(["The task keeps no texts to group. Turn that on under Settings."]),
      ),
    ),
  ];
}

const nameInput = (value) => h("input", { value, required: true, dir: "auto", autocomplete: "off" });
