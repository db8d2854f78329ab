// From a spreadsheet to a task's examples, or to texts for review.

import { call, redefine, sendAll, taskPath } from "./api.js";
import { ask, checkbox, field, fill, h, load, loading, notices, problem, progress, said, select, table, toast } from "./dom.js";
import { draft } from "./drafts.js";
import { columnBoxes, fileSteps, ticked } from "./files.js";
import { TYPES, blankQuestion, questionsForm, questionsOf } from "./questions.js";
import { KEEP_TEXTS, checkIsNew, errorField, nameField } from "./tasks.js";
import { count } from "./words.js";

const CELLS = [["", "As it looks"], ["false", "One answer"], ["true", "Several tags"]];

export async function teachPage(page) {
  const task = page.name && (await page.get(taskPath(page.name)));
  const kept = draft("new", { name: "", max_error: 0.05, record: false, questions: [blankQuestion("label", "choice")] });
  const labelled = task ? "and a column with the right answer for each" : "and ideally one with the right answer for each";
  const about = `It needs a column of texts, ${labelled}. A random sample of real texts is best.`;
  let created; // so that trying again goes on with the task that was begun

  function columns(upload) {
    const texts = new Set([upload.text]);
    const labels = new Set(upload.label && [upload.label]);
    const byQuestion = new Map(Object.keys(task?.questions ?? {}).map((id) => [id, upload.columns.find((name) => name === id)]));
    if (byQuestion.size === 1) byQuestion.forEach((column, id) => byQuestion.set(id, column ?? upload.label));
    const suggested = upload.name.replace(/\.\w+$/, "").replace(/[^A-Za-z0-9]+/g, "-").replace(/^-|-$/g, "").slice(0, 64);
    let name = task?.name ?? (kept.name || suggested);
    const [preview, reading] = [h("div.stack"), { tags: "", option: [] }];
    const isUnlabelled = () => !task && !labels.size;
    const news = (found) => found.notices.filter((notice) => !upload.notices.includes(notice));
    let stop, found;

    /** Reads the labels as now chosen, and shows what would be stored. */
    function look() {
      stop?.abort();
      const signal = AbortSignal.any([(stop = new AbortController()).signal, page.signal]);
      load(preview, async () => (isUnlabelled() ? questionsPart(kept) : labelsPart(await (found = read(signal)), news)), "Reading the labels…");
    }

    async function read(signal) {
      const pairs = task
        ? [...byQuestion].filter(([, column]) => column)
        : upload.columns.filter((column) => labels.has(column)).map((column) => [column.replaceAll("=", " ").trim(), column]);
      if (!pairs.length) throw new Error("Choose the column that holds the right answers.");
      const text_column = ticked(upload.columns, texts, "the texts");
      return upload.read({ ...reading, text_column, label: pairs.map((pair) => pair.join("=")), task: task?.name, limit: 0 }, signal);
    }

    async function define(questions, record) {
      if (!task && created !== name) await checkIsNew(page, name);
      const defined = await redefine(task || { name, max_error: kept.max_error, record }, { questions });
      if (task) task.revision = defined.revision;
      created = name;
    }

    async function startReview(show) {
      const [questions, states] = [questionsOf(kept.questions), await statesOf(upload, texts)];
      await define(questions, true);
      await sendAll(taskPath(name, "/review"), "states", states, page.signal, show);
      kept.drop();
      return `#/review/${name}`;
    }

    async function teach(show) {
      if (isUnlabelled()) return startReview(show);
      const [read] = await Promise.all([found, upload.checkUnchanged()]);
      show(0, read.examples.length);
      if (news(read).length && !(await ask("Before it learns", notices(news(read)), "Go on"))) return;
      await define(read.questions, kept.record);
      const replies = await sendAll(taskPath(name, "/examples"), "examples", read.examples, page.signal, show);
      const corrected = replies.reduce((sum, reply) => sum + (reply.kept ?? 0), 0);
      if (corrected) toast(`Kept ${count(corrected, "correction")} that the file would have undone.`);
      await call("POST", taskPath(name, "/learn"), {});
      if (!task) kept.drop();
      return `#/tasks/${name}`;
    }

    const choices = [["", "None"], ...upload.columns.map((column) => [column, column])];
    const sources = task
      ? [...byQuestion].map(([id, column]) =>
          field(`The right answers to “${id}”`, select(choices, column ?? "", (chosen) => byQuestion.set(id, chosen))),
        )
      : columnBoxes("The right answer is in", upload.columns, labels);
    const more = h("textarea", { rows: 2, dir: "auto", onchange: () => (reading.option = more.value.split("\n").map((line) => line.trim())) });
    const mending = h(
      "details",
      h("summary", "Were the labels read wrongly?"),
      h(
        "div.stack",
        field("A cell holds", select(CELLS, "", (tags) => (reading.tags = tags))),
        field("More options", more, "One a line. Name here an option such as NA, or the places of lists of 0 and 1."),
      ),
    );
    const settings = !task && [
      nameField(name, (value) => (kept.name = name = value)),
      errorField(kept.max_error, (rate) => (kept.max_error = rate)),
      checkbox(KEEP_TEXTS, kept.record, (on) => (kept.record = on)),
    ];
    const choosing = h("div.stack", { onchange: () => (look(), retitle()) }, columnBoxes("The text is in", upload.columns, texts), sources, mending);
    const form = sendingForm(page, "Learn", teach, choosing, preview, settings);
    const retitle = () => fill(form.querySelector(":scope > div > button.primary"), isUnlabelled() ? "Start labelling" : "Learn");
    look();
    retitle();
    return form;
  }

  return [h("h1", task ? `Add examples to ${task.name}` : "New task"), fileSteps(page, about, columns)];
}

const labelsPart = (found, news) => [
  Object.entries(found.counts).map(([id, counts]) => [
    h("h3", said(id), `: ${TYPES[found.questions[id].type].toLowerCase()}`),
    h("div.tall", table(`The labels of ${id}`, ["Option", "Examples"], Object.entries(counts).map(([name, n]) => [said(name), count(n)]))),
  ]),
  notices(news(found)),
];

const questionsPart = (kept) => [
  h("p", "With no column of right answers, say what to ask. The task keeps these texts and those that it decides, and you label them in Review."),
  questionsForm(kept),
];

async function statesOf(upload, texts) {
  const { rows } = await upload.read({ text_column: ticked(upload.columns, texts, "the texts") });
  return rows.filter((row) => !row.error).map((row) => row.state);
}

export async function textsPage(page) {
  const task = await page.get(taskPath(page.name));
  function columns(upload) {
    const texts = new Set([upload.text]);
    async function send(show) {
      await sendAll(taskPath(task.name, "/review"), "states", await statesOf(upload, texts), page.signal, show);
      return `#/review/${task.name}`;
    }
    return sendingForm(page, "Add the texts", send, columnBoxes("The text is in", upload.columns, texts));
  }
  const about = "They need no labels. Review then shows first the ones whose labels would teach most.";
  return [h("h1", `Add texts to review for ${task.name}`), fileSteps(page, about, columns)];
}

/** `send` reports its progress, and returns the address to go to. */
function sendingForm(page, action, send, ...fields) {
  const [status, submit] = [h("div"), h("button.primary", action)];
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    page.wouldLose = () => "Some of the file has not been sent yet.";
    fill(status, loading("Reading the rows…"));
    try {
      const address = await send((done, total) => fill(status, progress(`Sending: ${count(done)} of ${count(total)}`, done, total)));
      fill(status);
      if (address) location.hash = address;
    } catch (error) {
      fill(status, problem(error));
    } finally {
      submit.disabled = false;
      page.wouldLose = () => false;
    }
  }
  return h("form.card", { onsubmit }, h("h2", "Which columns?"), fields, status, h("div", submit));
}
