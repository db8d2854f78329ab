// The form that builds questions, and the draft that it is kept in.

import { ask, button, field, fill, h, select } from "./dom.js";
import { draft } from "./drafts.js";

export const EXAMPLE = {
  text: "I was charged twice for March and I have emailed three times. I want my money back!",
  questions: [
    {
      id: "team",
      type: "choice",
      asked: "Which team should handle this ticket?",
      options: "technical: bugs, outages\nbilling: payments, invoices, refunds\nsales: pricing, upgrades",
    },
    { id: "refund", type: "noul", asked: "Does the customer want a refund?", options: "" },
  ],
  reread: false,
};
const TYPES = { noul: "Yes or no", choice: "One of several", set: "Any of several", score: "A level on a scale" };

export const tryDraft = () => draft("try", EXAMPLE);

/** As the API takes them. Throws if the form is not filled in. */
export function questionsOf(forms) {
  if (!forms.length) throw new Error("Add a question first.");
  const entries = forms.map(({ id, type, asked, options }) => {
    const lines = options.split("\n").map((line) => line.trim()).filter(Boolean);
    const question = { type, ...(asked.trim() && { instructions: asked.trim() }) };
    if (!id.trim()) throw new Error("Each question needs a short name.");
    if (type === "noul" && !question.instructions) throw new Error(`“${id}” needs its question.`);
    if (type === "noul") return [id.trim(), question];
    if (lines.length < 2) throw new Error(`“${id}” needs at least two options.`);
    const pairs = lines.map((line) => line.split(/: (.*)/)).map(([name, text]) => [name.trim(), text?.trim() || null]);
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

export function questionsForm(kept) {
  const list = h("div.stack");
  const add = button("Add a question", () => {
    let number = kept.questions.length + 1;
    while (kept.questions.some(({ id }) => id === `question_${number}`)) number++;
    kept.questions = [...kept.questions, { id: `question_${number}`, type: "noul", asked: "", options: "" }];
    draw();
    list.lastChild.querySelector("input").focus();
  });

  function one(form, place) {
    const set = (name, value) => ((form[name] = value), kept.save());
    const input = (tag, name, more) =>
      h(tag, { dir: "auto", value: form[name], oninput: (event) => set(name, event.target.value), ...more });
    const options = h("div");
    function drawOptions() {
      const [label, hint] =
        form.type === "score"
          ? ["Levels", "One a line, the lowest first."]
          : ["Options", "One a line. A description may follow a colon."];
      fill(options, form.type !== "noul" && field(label, input("textarea", "options", { rows: 3 }), hint));
    }
    async function remove() {
      const isBlank = !(form.asked + form.options).trim();
      if (!isBlank && !(await ask("Remove this question?", h("p", { dir: "auto" }, form.asked), "Remove"))) return;
      kept.questions = kept.questions.filter((other) => other !== form);
      draw();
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
