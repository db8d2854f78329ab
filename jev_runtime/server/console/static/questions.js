// The form that builds questions, and the draft that it is kept in.

import { ask, button, field, fill, h, said, select } from "./dom.js";
import { draft } from "./drafts.js";

export const EXAMPLE = {
  text: "I was charged twice for March and I have emailed three times. I want my money back!",
  questions: [
    {
      id: "team",
      type: "choice",
      asked: "Which team should handle this ticket?",
      options: "technical\nbilling\nsales",
      descriptions: { technical: "bugs, outages", billing: "payments, invoices, refunds", sales: "pricing, upgrades" },
    },
    { id: "mood", type: "score", asked: "How does the customer feel?", options: "happy\nneutral\nupset", descriptions: {} },
  ],
  reread: false,
};
export const TYPES = { noul: "Yes or no", choice: "One of several", set: "Any of several", score: "A level on a scale" };

export const blankQuestion = (id, type) => ({ id, type, asked: "", options: "", descriptions: {} });
const linesOf = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const described = ({ descriptions }, name) => (Object.hasOwn(descriptions, name) ? descriptions[name] : "");

export function tryDraft() {
  const kept = draft("try", EXAMPLE);
  // A draft from an earlier release has each description after its option's name.
  for (const form of kept.questions.filter(({ descriptions }) => !descriptions)) {
    const pairs = linesOf(form.options).map((line) => (form.type === "score" ? [line] : line.split(/: (.*)/)));
    form.options = pairs.map(([name]) => name).join("\n");
    form.descriptions = Object.fromEntries(pairs.map(([name, text]) => [name, text ?? ""]));
  }
  return kept;
}

/** As the API takes them. Throws if the form is not filled in. */
export function questionsOf(forms) {
  if (!forms.length) throw new Error("Add a question first.");
  const entries = forms.map((form) => {
    const [{ id, type, asked }, lines] = [form, linesOf(form.options)];
    const question = { type, ...(asked.trim() && { instructions: asked.trim() }) };
    if (!id.trim()) throw new Error("Each question needs a short name.");
    if (type === "noul" && !question.instructions) throw new Error(`“${id}” needs its question.`);
    if (type === "noul") return [id.trim(), question];
    if (lines.length < 2) throw new Error(`“${id}” needs at least two options.`);
    const pairs = lines.map((name) => [name, described(form, name).trim() || null]);
    return [id.trim(), { ...question, criteria: type === "score" ? lines : unique(pairs, "option") }];
  });
  return unique(entries, "question");
}

function unique(pairs, noun) {
  const seen = new Set();
  for (const [name] of pairs) {
    if (seen.has(name)) throw new Error(`There are two ${noun}s named “${name}”.`);
    seen.add(name);
  }
  return Object.fromEntries(pairs);
}

export function questionsForm(kept, changed = () => {}) {
  const list = h("div.stack");
  const add = button("Add a question", () => {
    let number = kept.questions.length + 1;
    while (kept.questions.some(({ id }) => id === `question_${number}`)) number++;
    kept.questions = [...kept.questions, blankQuestion(`question_${number}`, "noul")];
    draw();
    changed();
    list.lastChild.querySelector("input").focus();
  });

  function one(form, place) {
    const set = (name, value) => ((form[name] = value), kept.save("questions"));
    const input = (tag, name, more) =>
      h(tag, { dir: "auto", value: form[name], oninput: (event) => set(name, event.target.value), ...more });
    const [options, descriptions] = [h("div.stack"), h("div.stack")];
    function drawOptions() {
      const isScore = form.type === "score";
      const [label, hint] = isScore ? ["Levels", "One a line, the lowest first."] : ["Options", "One a line."];
      const names = input("textarea", "options", { rows: 3 });
      names.addEventListener("input", drawDescriptions);
      const details = !isScore && h("details", h("summary", "Describe the options"), descriptions);
      fill(options, form.type !== "noul" && [field(label, names, hint), details]);
      drawDescriptions();
    }
    function drawDescriptions() {
      const describe = (name) => (event) => set("descriptions", { ...form.descriptions, [name]: event.target.value });
      const one = (name) => field(said(name), h("input", { dir: "auto", value: described(form, name), oninput: describe(name) }));
      fill(descriptions, linesOf(form.options).map(one));
    }
    async function remove() {
      const isBlank = !(form.asked + form.options).trim();
      if (!isBlank && !(await ask("Remove this question?", h("p", { dir: "auto" }, form.asked), "Remove"))) return;
      kept.questions = kept.questions.filter((other) => other !== form);
      draw();
      changed();
      add.focus();
    }
    drawOptions();
    return h(
      "fieldset.question",
      { "aria-label": `Question ${place + 1}` },
      field("Question", input("input", "asked")),
      h(
        "div.row",
        field("Answer", select(Object.entries(TYPES), form.type, (type) => (set("type", type), drawOptions()))),
        field("Short name", input("input", "id")),
        button("Remove", remove, "quiet", { "aria-label": `Remove question ${place + 1}` }),
      ),
      options,
    );
  }

  const draw = () => fill(list, kept.questions.map(one));
  draw();
  return h("div.stack", list, h("div", add));
}
