// Classify a file: every row gets its answers, and the result is downloaded.

import { call, pause, taskPath } from "./api.js";
import { button, field, fill, h, load, loading, notices, problem, progress, said, select, table } from "./dom.js";
import { columnBoxes, fileSteps, ticked } from "./files.js";
import { questionsOf, tryDraft } from "./questions.js";
import { count, likeliestFirst, percent, sharesOf, verdictOf } from "./words.js";

const [LANES, MOST_STATES, MOST_CHARACTERS, ATTEMPTS] = [3, 128, 1e6, 3];

export async function classifyPage(page) {
  const tasks = await page.tasks();
  const sources = [...tasks.map(({ name }) => [name, `The task ${name}`]), ["-", "The questions on the Try page"]];
  let source = page.query.get("task") ?? sources[0][0];
  const gone = !sources.some(([name]) => name === source) && `There is no task named ${source}. It may have been deleted.`;
  if (gone) sources.unshift([(source = ""), "Choose…"]);
  const choose = (name) => page.remember({ task: (source = name) });

  /** One version answers every row: the one that serves now. */
  async function asking() {
    if (!source) throw new Error("Choose what to answer with.");
    const task = source !== "-" && (await page.get(taskPath(source)));
    const questions = task ? task.questions : questionsOf(tryDraft().questions);
    return { fields: task ? { model: `task:${task.name}@${task.version}` } : { questions }, ids: Object.keys(questions) };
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
        const [asked, text_column] = [await asking(), ticked(upload.columns, texts, "the texts")];
        const job = { ...asked, ...(await upload.read({ text_column })), text_column };
        await run(job, AbortSignal.any([stop.signal, page.signal]));
      } catch (error) {
        fill(status, problem(error));
      }
    }

    /** After a stop or an error, what is done can be downloaded, and it can go on from there. */
    async function run(job, signal) {
      const [stop, bar] = [new AbortController(), h("div")];
      for (const row of job.rows) row.failure = row.attempts = undefined;
      const done = () => job.rows.filter(isSettled).length;
      const report = () => fill(bar, progress(`Classifying: ${count(done())} of ${count(job.rows.length)}`, done(), job.rows.length));
      page.wouldLose = () => "The answers so far have not been downloaded.";
      fill(status, report(), h("div", button("Stop", () => stop.abort())));
      const either = AbortSignal.any([signal, stop.signal]);
      const error = await answerAll(job, page.me.limits.batch_states, either, report).catch((error) => (stop.abort(), error));
      if (signal.aborted) return;
      const [file, isWhole] = [h("div"), job.rows.every((row) => row.error || row.answers)];
      const again = !isWhole && button(error ? "Go on" : "Try the failed rows again", () => run(job, signal));
      fill(status, error && error.name !== "AbortError" && problem(error), outcome(job, done()), h("div.actions", file, again));
      await load(file, () => download(page, job, upload), "Writing the file…");
      file.querySelector("a")?.focus();
    }

    return h(
      "section.card",
      h("h2", "Which columns?"),
      columnBoxes("The text is in", upload.columns, texts),
      field("Answer with", select(sources, source, choose)),
      h("div", button("Classify", () => void start(), "primary")),
      status,
    );
  }

  const about = "You get the same file back, with an answer for each row. The service keeps none of it.";
  return [h("h1", "Classify a file"), h("div.stack", gone && notices([gone]), fileSteps(page, about, columns))];
}

const isSettled = (row) => row.error || row.answers || row.failure;

/** Gives each row `answers`, an `error`, or a `failure` that may pass. Batches grow for as long as they are quick. */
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
        const limit = error.excess?.unit === "states" ? error.excess.limit : error.status === 413 ? batch.length >> 1 : Infinity;
        if (limit >= batch.length) throw error;
        if (!limit) return { results: [{ error }] };
        most = limit;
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
  if (mayPass && (row.attempts = (row.attempts ?? 0) + 1) === ATTEMPTS) row.failure = error.message;
  if (error && !mayPass) row.error = error.message;
  if (answers) row.answers = new Map(Object.entries(answers).map(([id, answer]) => [id, summary(answer)]));
  return Boolean(isSettled(row));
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

const hasAccept = (rows) => rows.some((row) => [...(row.answers?.values() ?? [])].some(({ accept }) => accept !== undefined));

function outcome({ rows, ids, fields }, done) {
  const share = (number) => `${count(number)} (${percent(number / rows.length)})`;
  const counts = ids.map((id) => {
    const trusted = rows.filter((row) => row.answers?.get(id).trusted).length;
    return [said(id), share(trusted), share(rows.length - trusted)];
  });
  const failed = rows.filter((row) => row.error || row.failure);
  const [{ number, error, failure } = {}] = failed;
  return [
    h("h2", done < rows.length ? `Stopped after ${count(done)} of ${count(rows.length, "row")}` : `Classified ${count(rows.length, "row")}`),
    table("The answers", ["Question", hasAccept(rows) ? "Safe to automate" : "Sure", "For a person"], counts),
    failed.length > 0 && notices([`${count(failed.length, "row")} got no answer, such as row ${number}: ${error ?? failure}.`]),
    fields.model && h("p.hint", `Answered by version ${fields.model.split("@")[1]}.`),
  ];
}

async function download(page, { rows, columns, ids, suffix, text_column }, upload) {
  const parts = ["answer", "probability", "verdict", ...(hasAccept(rows) ? ["accept"] : []), "error"];
  let names = ids.flatMap((id) => parts.map((part) => (part === "answer" ? id : `${id}_${part}`)));
  const taken = new Set(columns.map((column) => column.trim().toLowerCase()));
  while (names.some((column) => taken.has(column.toLowerCase()))) names = names.map((column) => `predicted_${column}`);
  const unanswered = (row) => ({ verdict: "error", error: row.error ?? row.failure ?? "the run was stopped before it" });
  const cells = (row) => ids.flatMap((id) => parts.map((part) => (row.answers?.get(id) ?? unanswered(row))[part] ?? null));
  const added = { columns: names, rows: rows.map(cells) };

  // A workbook that can be read may still be too large to write.
  const blob = await upload.write({ text_column }, added).catch((error) => {
    if (error.status !== 422) throw error;
    suffix = ".csv";
    return upload.write({ text_column, as_csv: true }, added);
  });
  const href = URL.createObjectURL(blob);
  page.signal.addEventListener("abort", () => URL.revokeObjectURL(href));
  const link = { href, download: `${upload.name.replace(/\.\w+$/, "")}-classified${suffix}`, onclick: () => (page.wouldLose = () => false) };
  const label = `Download the ${{ ".csv": "CSV", ".xlsx": "workbook" }[suffix] ?? "file"}`;
  return h("div.stack", said(`New columns: ${names.join(", ")}.`, "p.hint"), h("div", h("a.button.primary", link, label)));
}
