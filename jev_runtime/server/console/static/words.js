// The API's terms, in plain words.

export const count = (number, noun) =>
  number.toLocaleString("en") + (noun ? ` ${noun}${number === 1 ? "" : "s"}` : "");

export function percent(share, digits = 0) {
  const step = 0.01 / 10 ** digits;
  if (share > 0 && share < step / 2) return `<${percent(step, digits)}`;
  if (share < 1 && share >= 1 - step / 2) return `>${percent(1 - step, digits)}`;
  return `${Number((share * 100).toFixed(digits))}%`;
}

export const moment = (text) =>
  new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** As labels name them. */
export function optionsOf(question) {
  if (question.type === "noul") return ["yes", "no"];
  return question.type === "score" ? question.criteria.map(plain) : Object.keys(question.criteria);
}

/** Pairs of an option and its probability. */
export function sharesOf(answer, probabilities = answer.probabilities) {
  return Object.entries(probabilities ?? { yes: answer.noul, no: 1 - answer.noul }).map(
    ([name, share]) => [answer.legend ? plain(answer.legend[name]) : name, share],
  );
}

export const likeliestFirst = (shares) => shares.toSorted((a, b) => b[1] - a[1]);

const REASONS = {
  off: "It was unsure, and was not asked again.",
  shed: "It was unsure, and the service was too busy to ask again.",
  failed: "It was unsure, and asking again failed.",
  no_variation: "It was unsure, and there is no other way to ask this question.",
  unreadable: "It cannot read this text.",
  unsure: "It is not sure enough.",
  unfamiliar: "This text is unlike its examples, so perhaps no answer fits.",
};

/** A tone, a few words of advice, and a sentence that says why. */
export function verdictOf({ verdict, reason, reads, agreement, accept, source }) {
  const agreed = `${Math.round(agreement * reads)} of ${reads} reads`;
  const why = {
    confident: source === "learned" ? "From its examples, it is sure." : "The model was sure at once.",
    confirmed: `The model was unsure, but kept to its answer when asked in ${reads} ways.`,
    disputed:
      agreement < 1
        ? `Asking again did not settle it: ${agreed} chose this answer.`
        : "Asking again did not settle it: the answer never had a clear lead.",
    unconfirmed: REASONS[reason] ?? REASONS.unsure,
  }[verdict];
  if (accept) return ["good", "Safe to automate", `${why} The task's guarantee covers this answer.`];
  if (verdict === "disputed" || verdict === "unconfirmed") return ["warn", "Ask a person", why];
  if (accept === false) return ["warn", "Ask a person", `${why} But no guarantee covers this answer.`];
  return verdict === "confident" ? ["good", "Confident", why] : ["none", "Unsure, but consistent", `${why} Use it where a mistake is cheap.`];
}

// The API's warnings speak to programmers. Those that a page can cause are said again for anyone.
const WARNINGS = [
  [/, so the encoder answered/, "The model cannot read this language, so the answer rests on similarity alone."],
  [/could not (ask the pool|escalate)/, "The larger model could not be reached, so a smaller one answered."],
  [/learned with another encoder/, "The task has to learn again before it can answer, so the general model answered."],
  [/learns from text alone/, "A task cannot see images, so the general model answered."],
  [/neither calibrated nor accepted|calibration of .* is stale/, "It was asked differently from when it was measured, so no guarantee applies."],
  [/the task learned from (.*), and this state has (.*)/, (_, then, now) => `The task learned from ${then}, but here it has ${now}.`],
];

export function inPlainWords(warning) {
  const [pattern, words] = WARNINGS.find(([pattern]) => pattern.test(warning)) ?? [];
  if (pattern) return typeof words === "string" ? words : words(...pattern.exec(warning));
  const text = warning.replace(/ \(questions: .*\)$/, "").replace(/\bstate\b/g, "text").replace(/\bthe pool\b/g, "the general model");
  return `${text[0].toUpperCase()}${text.slice(1)}.`;
}
