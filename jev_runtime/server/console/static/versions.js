// A candidate: compare it with the version in use, and promote it.

import { labelsOf } from "./answers.js";
import { call, taskPath } from "./api.js";
import { ask, button, card, h, load, notices, said, table } from "./dom.js";
import { count, percent } from "./words.js";

const SHOWN = 10;
const OUTCOMES = {
  better: ["good", "It is better"],
  worse: ["bad", "It is worse"],
  same: ["none", "They differ by no more than chance"],
  unknown: ["warn", "No labels say which is better"],
};
const FIGURES = { accuracy: "Right", accepted: "Automated", accepted_and_wrong: "Automated and wrong" };

export function candidateCard(page, task, { version, note }) {
  const results = h("div.stack");
  const compare = async () => comparison(await call("POST", taskPath(task.name, "/compare"), { candidate: version }, page.signal));
  async function promote() {
    const text = h("p", "Every decision with this task will use it within seconds. You can come back.");
    const act = () => call("POST", taskPath(task.name, "/promote"), { version });
    if (await ask(`Promote version ${version}?`, text, "Promote", act)) await page.reload();
  }
  return card(
    `Version ${version} is a candidate`,
    h("p", `Callers still get version ${task.version}. What the task learns by itself meanwhile is held back too.`),
    h("p.hint", note),
    page.may("manage") &&
      h("div.actions", task.record && button("Compare on recent decisions", () => load(results, compare, "Asking both versions…")), button("Promote", promote, "primary")),
    results,
  );
}

function comparison({ baseline, candidate, outcome, questions, texts }) {
  const [tone, words] = OUTCOMES[outcome];
  const versions = [`Version ${baseline}`, `Version ${candidate}`];
  const row = (name, change) => [said(name), percent(change.baseline, 1), percent(change.candidate, 1), count(change.rows)];
  const gap = (change) => Math.abs(change.candidate - change.baseline);

  function part([id, found]) {
    const figures = Object.entries(FIGURES).filter(([key]) => found[key]?.baseline || found[key]?.candidate);
    const moved = Object.entries(found.options).filter(([, { recall }]) => recall && gap(recall));
    const rows = [
      ...figures.map(([key, name]) => row(name, found[key])),
      ...moved.toSorted((a, b) => gap(b[1].recall) - gap(a[1].recall)).slice(0, SHOWN).map(([name, { recall }]) => row(`Recall of “${name}”`, recall)),
    ];
    const flips = found.flipped.slice(0, SHOWN).map((flip) => [said(flip.state, "div.excerpt"), ...[flip.baseline, flip.candidate, flip.label ?? "–"].map((x) => said(labelsOf(x)))]);
    return [
      h("h3", said(id), `: ${count(found.flips)} of ${count(texts, "text")} get another answer`),
      outcome === "worse" && notices(found.reasons),
      rows.length > 0 && table(`Figures of ${id}`, ["Figure", ...versions, "Texts"], rows),
      flips.length > 0 && table(`Changed answers to ${id}`, ["Text", ...versions, "Labelled"], flips),
    ];
  }
  return [h(`p.headline.${tone}`, words), Object.entries(questions).map(part)];
}
