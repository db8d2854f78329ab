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
    confirmed: `Asked in ${reads} different ways, the model kept to its answer.`,
    disputed:
      agreement < 1
        ? `Asking again did not settle it: ${agreed} chose this answer.`
        : "Asking again did not settle it: the answer never had a clear lead.",
    unconfirmed: REASONS[reason] ?? REASONS.unsure,
  }[verdict];
  if (accept) return ["good", "Safe to automate", `${why} The task's guarantee covers this answer.`];
  if (verdict === "disputed" || verdict === "unconfirmed") return ["warn", "Ask a person", why];
  if (accept === false) return ["warn", "Ask a person", `${why} But no guarantee covers this answer.`];
  return ["good", verdict === "confident" ? "Confident" : "Confirmed", why];
}
