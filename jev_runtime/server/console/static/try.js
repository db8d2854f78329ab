// Try: one text, some questions, and their answers.

import { answerCard, nearestCard } from "./answers.js";
import { call, taskPath } from "./api.js";
import { ask, button, card, checkbox, empty, field, fill, h, load, notices, reveal, select, toast } from "./dom.js";
import { EXAMPLE, questionsForm, questionsOf, tryDraft } from "./questions.js";
import { asCurl, asPython } from "./snippets.js";
import { checkIsNew, nameField } from "./tasks.js";
import { count, inPlainWords, optionsOf, plain } from "./words.js";

export async function tryPage(page) {
  const kept = tryDraft();
  const tasks = await page.tasks().catch((error) => (error.status === 401 ? Promise.reject(error) : []));
  let task = tasks.find(({ name }) => name === page.query.get("task"));
  const images = [];
  const [asking, pictures] = [h("div.stack"), h("div.pictures")];
  const results = h("div.stack", { "aria-live": "polite" });
  const isExample = () => kept.text === EXAMPLE.text && JSON.stringify(kept.questions) === JSON.stringify(EXAMPLE.questions);

  function request() {
    if (!kept.text.trim() && !images.length) throw new Error("Type or paste a text first.");
    return {
      state: kept.text,
      ...(task ? { model: `task:${task.name}` } : { questions: questionsOf(kept.questions) }),
      ...(kept.reread && !task && { samples: 4 }),
      ...(images.length > 0 ? { images } : { overflow: "select" }),
    };
  }

  async function decide() {
    const [body, asked, started] = [request(), task, performance.now()];
    // Trying a task must neither teach it nor pass for its traffic.
    const reply = await call("POST", "systemone", { ...body, explain: true, record: false }, page.signal);
    const took = performance.now() - started;
    const answers = Object.entries(reply.answers);
    const nearest = answers.map(([, answer]) => answer.x_explanation?.nearest).find(Boolean);
    const time = took < 1000 ? `${Math.round(took)} ms` : `${(took / 1000).toFixed(1)} s`;
    return [
      notices([...new Set(reply.x_warnings.map(inPlainWords))]),
      answers.map(([id, answer]) => answerCard(id, (asked ?? body).questions[id], answer, body.state)),
      h("p.hint", `Answered in ${time} by ${reply.model}.`),
      nearest?.length > 0 && nearestCard(nearest),
    ];
  }

  async function run() {
    await load(results, decide, "Deciding…");
    if (results.turn) reveal(results);
  }

  /** Answers must never stand beside a text or questions that they are not about. */
  function clear() {
    results.turn = undefined;
    fill(results, empty("No answers yet", "Press Decide, and they will appear here."));
  }

  async function copy(language, write) {
    const code = write(request());
    const shown = h("pre", { tabindex: 0 }, code);
    // Over plain HTTP a page has no clipboard, but the text can still be selected.
    const copied = await navigator.clipboard?.writeText(code).then(() => true, () => false);
    ask(copied ? `Copied as ${language}` : `As ${language}`, shown);
    if (!copied) getSelection().selectAllChildren(shown);
  }

  async function save() {
    const [questions, name] = [questionsOf(kept.questions), { value: "" }];
    const about = h("p", "A task remembers these questions, and learns from the labels that you give it.");
    async function create() {
      await checkIsNew(page, name.value);
      await call("PUT", taskPath(name.value), { questions });
    }
    if (await ask("Save as a task", [about, nameField("", (value) => (name.value = value))], "Save", create)) {
      location.hash = `#/tasks/${name.value}`;
    }
  }

  async function reset() {
    const text = h("p", "It replaces your text and your questions.");
    if (!isExample() && !(await ask("Go back to the example?", text, "Replace them"))) return;
    kept.drop();
    page.remember({});
    await page.reload();
  }

  async function attach(files) {
    for (const file of [...files].filter(({ type }) => type.startsWith("image/"))) {
      if (!page.me.images) return toast("This service's model cannot see images.", true);
      if (file.size > page.me.limits.image_bytes) return toast("That image is too large.", true);
      const reader = new FileReader();
      await new Promise((resolve) => ((reader.onload = resolve), reader.readAsDataURL(file)));
      images.push(reader.result);
    }
    clear();
    const remove = (place) => (images.splice(place, 1), attach([]));
    fill(
      pictures,
      images.map((src, place) =>
        h("div", h("img", { src, alt: `Image ${place + 1}` }), button("Remove image", () => remove(place), "quiet")),
      ),
    );
  }

  function drawAsking() {
    const summary = ([id, question]) =>
      h("li", h("bdi", plain(question.instructions ?? id)), ` (${count(optionsOf(question).length, "option")})`);
    fill(
      asking,
      task
        ? h("ul", Object.entries(task.questions).map(summary))
        : [questionsForm(kept, clear), checkbox("Always read four times, to see whether the reads agree", kept.reread, (on) => (kept.reread = on))],
      h("div.actions.pinned", button("Decide", run, "primary"), h("span.hint.keys", "Ctrl + Enter")),
      h(
        "div.actions",
        button("Copy as curl", () => copy("curl", asCurl), "quiet"),
        button("Copy as Python", () => copy("Python", asPython), "quiet"),
        !task && page.me.tasks && page.may("manage") && button("Save as a task", save, "quiet"),
        button("Example", reset, "quiet"),
      ),
    );
  }

  function choose(name) {
    task = tasks.find((one) => one.name === name);
    page.remember({ task: name });
    clear();
    drawAsking();
  }

  const text = h("textarea", {
    rows: 4,
    dir: "auto",
    value: kept.text,
    oninput: (event) => (kept.text = event.target.value),
    ondrop: (event) => attach(event.dataTransfer.files),
    onpaste: (event) => event.clipboardData.types.includes("text/plain") || attach(event.clipboardData.files),
  });
  const picker = h("input", { type: "file", accept: "image/*", multiple: true, onchange: (e) => attach(e.target.files) });
  const sources = [["", "My own questions"], ...tasks.map(({ name }) => [name, `The task ${name}`])];
  drawAsking();
  if (page.query.get("task") && !task) fill(results, empty("There is no such task", "It may have been deleted. Choose what to ask."));
  else if (isExample() && !task) load(results, decide, "Deciding…");
  else clear();
  return [
    h("h1", "Try a decision"),
    h("p.lead", "Ask questions about a text. Each answer says how likely it is, and whether to trust it."),
    h(
      "div.columns",
      { oninput: clear, onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run() },
      card(
        null,
        field("Text", text),
        page.me.images && field("Images", picker, "Or drop or paste one into the text."),
        pictures,
        tasks.length > 0 && field("Ask", select(sources, task?.name ?? "", choose)),
        asking,
      ),
      results,
    ),
  ];
}
