// Shows one answer: its probabilities, its verdict, and what it rests on.

import { h, said, table } from "./dom.js";
import { count, likeliestFirst, percent, plain, sharesOf, verdictOf } from "./words.js";

const SHOWN = 5; // options, of many

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const labelsOf = (label) => (Array.isArray(label) ? label.join(", ") || "none" : label);

export function answerCard(id, question, answer, text) {
  const [tone, advice, why] = verdictOf(answer.x_certainty);
  const ranked = likeliestFirst(sharesOf(answer));
  const chosen = answer.selected ?? [ranked[0][0]];
  const inOrder = answer.type === "score" || answer.type === "noul";
  const shares = inOrder ? sharesOf(answer) : ranked;
  const most = inOrder || shares.length <= SHOWN + 2 ? shares.length : Math.max(SHOWN, chosen.length);
  const rest = shares.slice(most);
  return h(
    "section.card.answer",
    said(plain(question?.instructions ?? id), "h2"),
    h("p.headline", said(labelsOf(chosen)), badge(tone, advice)),
    h("p.hint", why),
    bars(shares.slice(0, most), chosen),
    rest.length > 0 && h("details", h("summary", `${count(rest.length)} less likely`), bars(rest, chosen)),
    answer.x_explanation?.words.length > 0 && h("p.actions", h("span.hint", "Words that weighed most:"), answer.x_explanation.words.map(({ word }) => badge("none", said(word)))),
    answer.x_reads && reads(id, answer, ranked.slice(0, SHOWN)),
    answer.x_passages && passages(text, answer.x_passages),
  );
}

export function nearestCard(examples) {
  const rows = examples.map(({ state, labels, likeness }) => [
    said(state, "div.excerpt"),
    said(Object.values(labels).map(labelsOf).join(" · ")),
    percent(Math.max(0, likeness)),
  ]);
  return h("section.card", h("h2", "The nearest examples"), table("The nearest examples", ["Text", "Label", "Alike"], rows));
}

function bar(share, isChosen) {
  const filled = h(isChosen ? "span.chosen" : "span");
  filled.style.width = `${share * 100}%`;
  return h("span.bar", { "aria-hidden": "true" }, filled);
}

const bars = (shares, chosen) =>
  h("ul.bars", shares.map(([name, share]) => h("li", said(name), bar(share, chosen.includes(name)), h("span", percent(share)))));

function reads(id, answer, ranked) {
  const each = answer.x_reads.map((read) => new Map(sharesOf(answer, read)));
  const cell = (read, name) => {
    const isTop = read.get(name) === Math.max(...read.values());
    return [h(isTop ? "strong" : "span", percent(read.get(name))), bar(read.get(name), isTop)];
  };
  const rows = ranked.map(([name]) => [said(name), ...each.map((read) => cell(read, name))]);
  return [
    h("h3", "Each read"),
    h("p.hint", "A read is the model's answer to one way of asking."),
    table(`The reads of ${id}`, ["Option", ...each.map((_, place) => `Read ${place + 1}`)], rows),
  ];
}

function passages(text, spans) {
  const letters = Array.from(text); // the service counts code points
  return [
    h("h3", "The passages read"),
    h("p.hint", "The text is too long to read whole, so the answer rests on these."),
    spans.map(([start, end]) => said(letters.slice(start, end).join(""), "blockquote")),
  ];
}
