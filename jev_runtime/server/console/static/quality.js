// One question of a task: whether it can be automated, and what would improve it.

import { call, taskPath } from "./api.js";
import { curveChart, trafficChart } from "./charts.js";
import { ask, button, card, h, notices, said, table } from "./dom.js";
import { overlooks } from "./tasks.js";
import { count, percent, plain } from "./words.js";

/** A tone, a short answer to "can I automate this?", and the reason. */
function verdict(task, id, quality) {
  const { guarantee, examples, examples_needed: needed } = quality;
  const own = task.targets[id] ?? {};
  const limit = own.max_error ?? task.max_error;
  const hasTargets = Boolean(own.max_miss) || Object.values(own.options ?? {}).some((t) => t.max_error || t.max_miss);
  if (!limit && !hasTargets) return ["none", "No guarantee was asked for", "Choose in Settings how many mistakes you can accept."];
  if (task.drift.questions[id]?.stopped) {
    return ["bad", "Not now", "Checks found that its guarantee no longer holds, so it has stopped automating. Review newer texts."];
  }
  const wrong = guarantee?.teacher ? "differ from its teacher's" : "are wrong";
  const claims = [limit && `under ${percent(limit, 1)} of the automated answers ${wrong}`, hasTargets && "its targets are met"];
  const claim = claims.filter(Boolean).join(", and ");
  if (!guarantee) {
    const cure = needed
      ? `It has ${count(examples, "example")}, and needs about ${count(needed)}.`
      : "Learn again if the limit is new. Otherwise mend the labels, add examples, or accept more mistakes.";
    return ["warn", "Not yet", `It cannot yet promise that ${claim}. ${cure}`];
  }
  if (task.drift.questions[id]?.shifted) {
    const was = `On its examples it could automate about ${percent(guarantee.accepted)}, and its guarantee holds for texts like those.`;
    return ["warn", "With care: the texts have changed", `${was} Label some recent texts, and learn again.`];
  }
  const misses = guarantee.max_miss ? ` On average, at most ${percent(guarantee.max_miss, 1)} of any answer's texts are automated as another.` : "";
  return [
    overlooks(quality) ? "warn" : "good",
    `${overlooks(quality) ? "With care" : "Yes"}, for about ${percent(guarantee.accepted)} of texts`,
    `If new texts are like your examples, then with ${percent(guarantee.confidence)} confidence ${claim}. ` +
      `That was tested on ${count(guarantee.rows, "example")} that it never learned from.${misses}`,
  ];
}

const TELLING = 200; // decisions, below which even a large change may not show

const steadiness = (decisions) =>
  decisions < TELLING
    ? `Too early to tell whether the texts have changed: this version has made ${count(decisions, "decision")}.`
    : `No sign of a change within this version's ${count(decisions, "decision")}.`;

function optionsCard(id, { options, guarantee }) {
  const share = (value) => (value === null ? "–" : percent(value, 1));
  const rows = Object.entries(options)
    .toSorted(([, a], [, b]) => (a.recall ?? 0) - (b.recall ?? 0))
    .map(([name, { examples, precision, recall, accepted, missed, checked }]) => [
      said(name),
      count(examples),
      share(precision),
      share(recall),
      guarantee ? share(accepted) : "–",
      guarantee ? share(missed) + (checked ? "" : ", unchecked") : "–",
    ]);
  const head = ["Answer", "Examples", "Precision", "Recall", "Automated", "Missed"];
  const hint = "Precision is how often this answer is right. Recall is how many of its texts get it. Missed texts are automated as something else.";
  return rows.length > 0 && card("Each answer", h("div.tall", table(`Options of ${id}`, head, rows)), h("p.hint", hint));
}

function nextStepsCard(id, { advice, tfidf_accuracy: baseline, learning_curve: curve, tuning, max_characters: length }) {
  if (!advice) return null;
  const rows = [
    ["Keywords alone (TF-IDF)", percent(baseline, 1)],
    ...curve.map(({ examples, accuracy }) => [`Untuned, from ${count(examples, "example")}`, percent(accuracy, 1)]),
  ];
  const tuned =
    tuning &&
    `Tuned, it got ${percent(tuning.accuracy, 1)} right, against ${percent(tuning.quick_accuracy, 1)} untuned, ` +
      `on ${count(tuning.rows, "example")} set aside. The ${tuning.serves ? "tuned" : "untuned"} model is in use.`;
  const cut = length && `For meaning it reads ${count(length, "character")} of each column, as more did not measure better. For keywords it reads all.`;
  return card("What would help next", h("p", advice), tuned && h("p", tuned), table(`Baselines of ${id}`, ["Model", "Right"], rows), cut && h("p.hint", cut));
}

const STAGES = { ngrams: "Keywords alone (fastest)", encoder: "Keywords and meaning", pool: "The general model (slowest)" };

function stagesCard(id, { stages }) {
  const rows = Object.entries(stages).flatMap(([stage, share]) => (share > 0 ? [[STAGES[stage], percent(share)]] : []));
  const hint = "Each text is answered by the fastest stage that is sure of it. These shares are estimated from the examples.";
  return rows.length > 1 && card("Who answers", table(`Stages of ${id}`, ["Stage", "Texts"], rows), h("p.hint", hint));
}

export async function useVersion(page, version) {
  const text = h("p", "Every decision with this task will use it within seconds. You can come back.");
  const act = () => call("POST", taskPath(page.name, "/rollback"), { version });
  if (await ask(`Use version ${version}?`, text, "Use it", act)) await page.reload();
}

export function questionPart(page, task, id, quality, hours) {
  const [tone, answer, why] = verdict(task, id, quality);
  const examples = (query, label) =>
    page.may("review") ? h("a", { href: `#/tasks/${task.name}/examples?${new URLSearchParams(query)}` }, label) : label;
  const figure = (value, text) => h("div", h("dt", text), h("dd", value));
  const { confusions, suspect_labels: suspects, options_without_examples: lacking, earlier_version: earlier } = quality;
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
          quality.mean_error !== null && figure(quality.mean_error.toFixed(2), "levels off, on average"),
          quality.within_one !== null && figure(percent(quality.within_one), "within one level"),
          figure(count(quality.examples), "examples"),
        ),
        notices(quality.warnings),
        earlier !== null && page.may("manage") && h("div", button(`Go back to version ${earlier}`, () => useVersion(page, earlier))),
        quality.source === "pool" && h("p.hint", "The general model did better than what was learned, so it still answers."),
        lacking.length > 0 && notices([`No examples yet for: ${lacking.slice(0, 12).join(", ")}${lacking.length > 12 ? "…" : "."}`]),
      ),
      quality.curve.length > 0 &&
        h(
          "div",
          curveChart(id, quality, task.targets[id]?.max_error ?? task.max_error),
          h("p.hint", `The line is estimated from the examples.${quality.guarantee ? " The dot is where it works, as tested." : ""}`),
        ),
    ),
    optionsCard(id, quality),
    nextStepsCard(id, quality),
    stagesCard(id, quality),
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
        hours && !watched?.shifted && !watched?.stopped && h("p.hint", steadiness(watched?.decisions ?? 0)),
      ),
    ),
    page.may("review") &&
      card(
        "Labels that look wrong",
        doubted.length ? table(`Suspect labels of ${id}`, ["Text", "Labelled", "Looks like"], doubted) : h("p.hint", "None."),
      ),
  ];
}
