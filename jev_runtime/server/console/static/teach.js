// From a spreadsheet to a task's examples, or to texts for review.

import { call, redefine, sendAll, taskPath } from "./api.js";
import { ask, checkbox, field, fill, h, loading, notices, problem, progress, select, toast } from "./dom.js";
import { draft } from "./drafts.js";
import { columnBoxes, fileSteps, ticked } from "./files.js";
import { KEEP_TEXTS, checkIsNew, errorField, nameField } from "./tasks.js";
import { count } from "./words.js";

export async function teachPage(page) {
  const task = page.name && (await page.get(taskPath(page.name)));
  const kept = draft("new", { name: "", max_error: 0.05, record: false });
  const about = "It needs a column of texts, and a column with the right answer for each. A random sample of real texts is best.";
  let created; // so that trying again goes on with the task that was begun

  function columns(upload) {
    const texts = new Set([upload.text]);
    const labels = new Set(upload.label && [upload.label]);
    const byQuestion = new Map(Object.keys(task?.questions ?? {}).map((id) => [id, upload.columns.find((name) => name === id)]));
    if (byQuestion.size === 1) byQuestion.forEach((column, id) => byQuestion.set(id, column ?? upload.label));
    const suggested = upload.name.replace(/\.\w+$/, "").replace(/[^A-Za-z0-9]+/g, "-").replace(/^-|-$/g, "").slice(0, 64);
    let name = task?.name ?? (kept.name || suggested);

    async function teach(show) {
      const pairs = task
        ? [...byQuestion].filter(([, column]) => column)
        : ticked(upload.columns, labels, "the right answers").map((column) => [column.replaceAll("=", " ").trim(), column]);
      if (!pairs.length) throw new Error("Choose the column that holds the right answers.");
      if (!task && created !== name) await checkIsNew(page, name);
      const text_column = ticked(upload.columns, texts, "the texts");
      const found = await upload.read({ text_column, label: pairs.map((pair) => pair.join("=")), task: task?.name, limit: 0 });
      show(0, found.examples.length);
      const news = found.notices.filter((notice) => !upload.notices.includes(notice));
      if (news.length && !(await ask("Before it learns", notices(news), "Go on"))) return;
      const definition = task || { name, max_error: kept.max_error, record: kept.record };
      const defined = await redefine(definition, { questions: found.questions });
      if (task) task.revision = defined.revision;
      created = name;
      const replies = await sendAll(taskPath(name, "/examples"), "examples", found.examples, page.signal, show);
      const corrected = replies.reduce((sum, reply) => sum + (reply.kept ?? 0), 0);
      if (corrected) toast(`Kept ${count(corrected, "correction")} that the file would have undone.`);
      await call("POST", taskPath(name, "/learn"), {});
      if (!task) kept.drop();
      return `#/tasks/${name}`;
    }

    const choices = [["", "None"], ...upload.columns.map((column) => [column, column])];
    const fields = task
      ? [...byQuestion].map(([id, column]) =>
          field(`The right answers to “${id}”`, select(choices, column ?? "", (chosen) => byQuestion.set(id, chosen))),
        )
      : [
          columnBoxes("The right answer is in", upload.columns, labels),
          nameField(name, (value) => (kept.name = name = value)),
          errorField(kept.max_error, (rate) => (kept.max_error = rate)),
          checkbox(KEEP_TEXTS, kept.record, (on) => (kept.record = on)),
        ];
    return sendingForm(page, "Learn", teach, columnBoxes("The text is in", upload.columns, texts), fields);
  }

  return [h("h1", task ? `Add examples to ${task.name}` : "New task"), fileSteps(page, about, columns)];
}

export async function textsPage(page) {
  const task = await page.get(taskPath(page.name));
  function columns(upload) {
    const texts = new Set([upload.text]);
    async function send(show) {
      const { rows } = await upload.read({ text_column: ticked(upload.columns, texts, "the texts") });
      const states = rows.filter((row) => !row.error).map((row) => row.state);
      await sendAll(taskPath(task.name, "/review"), "states", states, page.signal, show);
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
