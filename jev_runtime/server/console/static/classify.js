// Classify a file: every row gets its answers, and the result is downloaded.

import { call, pause } from "./api.js";
import { csvOf } from "./csv.js";
import { button, field, fill, h, loading, notices, problem, progress, said, select, table } from "./dom.js";
import { columnBoxes, fileSteps, ticked } from "./files.js";
import { questionsOf, tryDraft } from "./questions.js";
import { count, likeliestFirst, percent, sharesOf, verdictOf } from "./words.js";

const [LANES, MOST_STATES, MOST_CHARACTERS, ATTEMPTS] = [3, 128, 1e6, 3];

export async function classifyPage(page) {
  const tasks = await page.tasks();
  const named = page.query.get("task");
  let task = tasks.find(({ name }) => name === named) ?? (named === "-" ? undefined : tasks[0]);
  const sources = [...tasks.map(({ name }) => [name, `The task ${name}`]), ["-", "The questions on the Try page"]];
  function choose(name) {
    task = tasks.find((one) => one.name === name);
    page.remember({ task: name });
  }

  function columns(upload) {
    const texts = new Set([upload.text]);
    const status = h("div.stack");

    async function start() {
      if (!(await page.mayDiscard())) return;
      page.discard?.();
      const stop = new AbortController();
      page.discard = () => (stop.abort(), (page.wouldLose = () => false));
      fill(status, loading("Reading the rows…"));
      try {
        const questions = task?.questions ?? questionsOf(tryDraft().questions);
        const fields = task ? { model: `task:${task.name}@${task.version}` } : { questions };
        const { rows, columns } = await upload.read({ text_column: ticked(upload.columns, texts, "the texts") });
        await run({ rows, columns, fields, ids: Object.keys(questions) }, AbortSignal.any([stop.signal, page.signal]));
      } catch (error) {
        fill(status, problem(error));
      }
    }

    /** After a stop or an error, it goes on from where it was. */
    async function run(job, signal) {
      const [stop, bar] = [new AbortController(), h("div")];
      const done = () => job.rows.filter((row) => row.error || row.answers).length;
      const report = () => fill(bar, progress(`Classifying: ${count(done())} of ${count(job.rows.length)}`, done(), job.rows.length));
      page.wouldLose = () => "The answers so far have not been downloaded.";
      fill(status, report(), h("div", button("Stop", () => stop.abort())));
      try {
        await answerAll(job, page.me.limits.batch_states, AbortSignal.any([signal, stop.signal]), report);
        fill(status, result(page, job, upload.name));
        status.querySelector("a").focus();
      } catch (error) {
        stop.abort();
        if (signal.aborted) return;
        const stopped = h("p", `Stopped after ${count(done())} of ${count(job.rows.length, "row")}.`);
        fill(status, error.name !== "AbortError" && problem(error), stopped, h("div", button("Go on", () => run(job, signal), "primary")));
      }
    }

    return h(
      "section.card",
      h("h2", "Which columns?"),
      columnBoxes("The text is in", upload.columns, texts),
      field("Answer with", select(sources, task?.name ?? "-", choose)),
      h("div", button("Classify", () => void start(), "primary")),
      status,
    );
  }

  const about = "You get the same file back, with an answer for each row. The service keeps none of it.";
  return [h("h1", "Classify a file"), fileSteps(page, about, columns)];
}

/** Gives each row `answers` or an `error`. Batches grow for as long as they are quick. */
async function answerAll({ rows, fields }, limit, signal, report) {
  const due = rows.filter((row) => !row.error && !row.answers).reverse();
  let [size, most] = [4, Math.min(limit, MOST_STATES)];

  async function lane() {
    while (due.length) {
      const batch = [];
      for (let room = MOST_CHARACTERS; due.length && batch.length < Math.min(size, most) && room > 0; ) {
        batch.push(due.pop());
        room -= JSON.stringify(batch.at(-1).state).length;
      }
      const body = { ...fields, states: batch.map((row) => row.state), record: false, degrade: false, overflow: "select" };
      const started = performance.now();
      const reply = await call("POST", "systemone/batch", body, signal).catch((error) => {
        if (error.excess?.unit !== "states" || error.excess.limit >= batch.length) throw error;
        most = error.excess.limit;
        due.push(...batch.splice(0));
      });
      const took = performance.now() - started;
      size = took < 1500 ? Math.min(most, size * 2) : took > 6000 ? Math.ceil(size / 2) : size;
      const again = batch.filter((row, place) => !settle(row, reply.results[place]));
      report();
      if (again.length) await pause(2, signal), due.push(...again);
    }
  }
  await Promise.all(Array.from({ length: LANES }, lane));
}

/** False if it should be asked again. */
function settle(row, { error, answers }) {
  const mayPass = error && (error.status === 429 || error.status >= 500);
  if (mayPass && (row.attempts = (row.attempts ?? 0) + 1) % ATTEMPTS === 0) throw new Error(`Row ${row.number}: ${error.message}.`);
  if (error && !mayPass) row.error = error.message;
  if (answers) row.answers = new Map(Object.entries(answers).map(([id, answer]) => [id, summary(answer)]));
  return !mayPass;
}

function summary(answer) {
  const shares = likeliestFirst(sharesOf(answer));
  const { selected, x_certainty: certainty } = answer;
  const all = (product, [name, share]) => product * (selected.includes(name) ? share : 1 - share);
  return {
    answer: selected?.join("; ") ?? shares[0][0],
    probability: Number((selected ? shares.reduce(all, 1) : shares[0][1]).toFixed(4)),
    verdict: certainty.verdict,
    accept: certainty.accept,
    trusted: verdictOf(certainty)[0] === "good",
  };
}

function result(page, { rows, columns, ids }, name) {
  const hasAccept = rows.some((row) => [...(row.answers?.values() ?? [])].some(({ accept }) => accept !== undefined));
  const parts = ["answer", "probability", "verdict", ...(hasAccept ? ["accept"] : []), "error"];
  let added = ids.flatMap((id) => parts.map((part) => (part === "answer" ? id : `${id}_${part}`)));
  const taken = new Set(columns.map((column) => column.trim().toLowerCase()));
  while (added.some((column) => taken.has(column.toLowerCase()))) added = added.map((column) => `predicted_${column}`);
  const cells = (row) => ids.flatMap((id) => parts.map((part) => (row.answers?.get(id) ?? { verdict: "error", error: row.error })[part]));

  const href = URL.createObjectURL(csvOf([[...columns, ...added], ...rows.map((row) => [...row.cells, ...cells(row)])]));
  page.signal.addEventListener("abort", () => URL.revokeObjectURL(href));
  const download = { href, download: `${name.replace(/\.\w+$/, "")}-classified.csv`, onclick: () => (page.wouldLose = () => false) };
  const share = (number) => `${count(number)} (${percent(number / rows.length)})`;
  const counts = ids.map((id) => {
    const trusted = rows.filter((row) => row.answers?.get(id).trusted).length;
    return [said(id), share(trusted), share(rows.length - trusted)];
  });
  const failed = rows.filter((row) => row.error);
  return [
    h("h2", `Classified ${count(rows.length, "row")}`),
    table("The answers", ["Question", hasAccept ? "Safe to automate" : "Sure", "For a person"], counts),
    failed.length > 0 && notices([`${count(failed.length, "row")} got no answer, such as row ${failed[0].number}: ${failed[0].error}.`]),
    said(`New columns: ${added.join(", ")}.`, "p.hint"),
    h("div", h("a.button.primary", download, "Download the CSV")),
  ];
}
