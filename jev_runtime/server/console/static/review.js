// Review: one text at a time, by keyboard.

import { badge } from "./answers.js";
import { call, redefine, taskPath } from "./api.js";
import { button, empty, field, fill, h, link, load, said, table, toast } from "./dom.js";
import { draft } from "./drafts.js";
import { taskHeading } from "./tasks.js";
import { count, likeliestFirst, optionsOf, percent, plain, sharesOf } from "./words.js";

const SHOWN = 9; // options, one for each digit
const LEASE_MS = 15 * 60e3; // for which the service keeps an item from other reviewers
const UNDOABLE = 50;
const KINDS = {
  audit: { badge: ["busy", "Random check"], why: "The model's answer is hidden, so that it cannot sway you." },
  doubtful: { badge: ["none", "Doubtful"], why: "A label for this text would teach it most." },
  suggested: { badge: ["warn", "To confirm"], why: "The options have changed. Confirm the suggestion, or choose another answer." },
};

export async function reviewListPage(page) {
  const tasks = await page.tasks();
  const about = "Label the texts that a task is least sure of, and it gets better.";
  const rows = tasks.map(({ name, examples, record }) => [h("a", { href: `#/review/${name}` }, name), count(examples), record ? "On" : "Off"]);
  if (!tasks.length) return [h("h1", "Review"), empty("No tasks to review yet", about, link("Go to Tasks", "#/tasks"))];
  return [h("h1", "Review"), h("p.lead", about), h("div.card", table("Tasks to review", ["Task", "Examples", "Review"], rows))];
}

export async function reviewPage(page) {
  const task = await page.get(taskPath(page.name));
  const heading = taskHeading(page, task, "Review");
  // The examples of a split option wait here, whether or not the task keeps its texts.
  if (!task.record && !(await page.get(taskPath(task.name, "/examples?suggested=true&limit=1"))).count) {
    const turnOn = button("Keep its texts for review", () => redefine(task, { record: true }).then(page.reload), "primary");
    const text = "This task does not keep the texts that it decides, so there is nothing to review.";
    return [heading, empty("Review is off", text, page.may("manage") && turnOn)];
  }
  const kept = draft(`review.${task.id}`, { queue: [], past: [], taken: 0, labelled: 0 }, true);
  if (Date.now() - kept.taken > LEASE_MS) kept.queue = [];
  const place = h("div.stack");
  const guesses = new Map();
  let onKey; // of the card that is shown
  addEventListener("keydown", (event) => place.querySelector(".review") && onKey(event), { signal: page.signal });
  const addTexts = page.may("manage") && task.record && link("Add texts from a file", `#/review/${task.name}/texts`, "quiet");

  /** An audit gets none, since seeing the model's answer would sway the reviewer. */
  function guess(item) {
    if (!item || item.kind === "audit") return undefined;
    if (!guesses.has(item.decision_id)) {
      const body = { model: `task:${task.name}`, state: item.state, record: false, samples: 1 };
      guesses.set(item.decision_id, call("POST", "systemone", body, page.signal).catch(() => undefined));
    }
    return guesses.get(item.decision_id);
  }

  async function next() {
    await load(place, async () => {
      if (!kept.queue.length) {
        const nothing = (error) => (error.status === 409 ? { items: [] } : Promise.reject(error));
        kept.queue = (await page.get(taskPath(task.name, "/review")).catch(nothing)).items;
        kept.taken = Date.now();
      }
      const [item, after] = kept.queue;
      const footer = h("div.heading", h("p.hint", { role: "status" }, `${count(kept.labelled)} labelled in this tab`), addTexts);
      const none = "Texts come here as the task decides them. Those that were skipped return within 15 minutes.";
      if (!item) return [empty("Nothing to review", none, button("Look again", next), kept.past.length > 0 && button("Undo", undo)), footer];
      const reply = await guess(item);
      guess(after);
      return [itemCard(item, reply), footer];
    });
    place.querySelector(".review")?.focus({ preventScroll: true });
  }

  function leave(item, wasLabelled) {
    kept.queue = kept.queue.slice(1);
    kept.past = [...kept.past, { item: { ...item, labels: undefined }, wasLabelled }].slice(-UNDOABLE);
    kept.labelled += wasLabelled;
    return next();
  }

  async function undo() {
    const [current] = kept.queue;
    if (Object.keys(current?.labels ?? {}).length) {
      current.labels = undefined;
    } else if (kept.past.length) {
      const { item, wasLabelled } = kept.past.at(-1);
      if (wasLabelled) await call("DELETE", `feedback/${item.decision_id}`);
      kept.past = kept.past.slice(0, -1);
      kept.queue = [item, ...kept.queue];
      kept.labelled -= wasLabelled;
    } else return toast("There is nothing to undo.");
    kept.save();
    await next();
  }

  function itemCard(item, reply) {
    const given = item.labels ?? {};
    const questions = Object.entries(task.questions).filter(([id]) => !item.suggested || Object.hasOwn(item.suggested, id));
    const turn = Math.max(0, questions.findIndex(([id]) => !Object.hasOwn(given, id)));
    const [id, question] = questions[turn];
    const answer = reply?.answers[id];
    const shares = new Map(answer && likeliestFirst(sharesOf(answer)));
    const inOrder = !answer || question.type === "score" || question.type === "noul";
    const suggested = optionsOf(question).filter((name) => [item.suggested?.[id]].flat().includes(name));
    const options = [...new Set([...suggested, ...(inOrder ? optionsOf(question) : shares.keys())])];
    const tags = question.type === "set" && new Set(suggested);
    const list = h("div.options");
    let [isBusy, showsAll] = [false, false];

    const once = (action) => async () => {
      if (isBusy) return;
      isBusy = true;
      await action().finally(() => (isBusy = false));
    };
    const give = (label) =>
      once(async () => {
        const labels = { ...given, [id]: label };
        if (turn + 1 < questions.length) return (item.labels = labels), kept.save(), next();
        await call("POST", "feedback", { decision_id: item.decision_id, labels });
        await leave(item, true);
      })();

    function option(name, index) {
      function pick() {
        if (!tags) return give(name);
        element.ariaPressed = String(!tags.delete(name) && Boolean(tags.add(name)));
      }
      const content = [h("kbd", { "aria-hidden": "true" }, index < SHOWN && index + 1), said(name), h("span.hint", suggested.includes(name) ? "Suggested" : answer && percent(shares.get(name)))];
      const element = button(content, pick, "option", { "aria-pressed": tags && String(tags.has(name)) });
      return element;
    }

    function draw() {
      const simple = (text) => text.toLowerCase().replaceAll("_", " ");
      const words = simple(search.value).split(" ");
      const found = options.filter((name) => words.every((word) => simple(name).includes(word)));
      const shown = showsAll ? found : found.filter((name, index) => index < SHOWN || (tags && tags.has(name)));
      const showAll = () => ((showsAll = true), draw(), list.children[SHOWN].focus());
      fill(
        list,
        shown.map(option),
        shown.length < found.length && button(`Show all ${found.length}`, showAll, "quiet"),
        !found.length && h("p.hint", "No answer has those words."),
      );
    }

    const search = h("input", { type: "search", dir: "auto", oninput: draw });
    const action = (label, key, act, kind) => button([label, h("kbd", { "aria-hidden": "true" }, key)], act, kind, { "aria-keyshortcuts": key });
    const skip = action("Skip", "S", once(() => leave(item, false)));
    const none = !tags && action("None of these", "N", () => give([]));
    const back = action("Undo", "U", once(undo));
    const done = tags && action("Done", "Enter", () => give([...tags]), "primary");

    onKey = (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.target.closest("dialog")) return;
      const buttons = [...list.querySelectorAll(".option")];
      const move = (by) => () => (buttons[buttons.indexOf(event.target) + by] ?? card).focus();
      const press = (target) => () => event.repeat || target?.click();
      const leaveSearch = () => ((search.value = ""), draw(), card.focus());
      const keys = { ArrowDown: move(1), ArrowUp: move(-1) };
      if (event.target === search) {
        Object.assign(keys, { Enter: () => (press(buttons[0])(), tags && leaveSearch()), Escape: leaveSearch });
      } else {
        Object.assign(keys, { n: press(none || undefined), s: press(skip), u: press(back), "/": () => search.focus() });
        if (done && !event.target.closest("a, button")) keys.Enter = press(done);
        buttons.slice(0, SHOWN).forEach((element, index) => (keys[index + 1] = press(element)));
      }
      const act = keys[event.key.length === 1 ? event.key.toLowerCase() : event.key];
      if (act) event.preventDefault(), act();
    };

    const title = plain(question.instructions ?? `Which “${id}” is right?`);
    const card = h(
      "section.card.review",
      { tabindex: -1, "data-focus": true, "aria-label": "The text to label" },
      h("p.hint", badge(...KINDS[item.kind].badge), ` ${KINDS[item.kind].why}`),
      said(item.state, "blockquote"),
      h("h2", said(title), questions.length > 1 && h("span.hint", ` Question ${turn + 1} of ${questions.length}`)),
      options.length > SHOWN && field("Search the answers (press /)", search),
      list,
      h("div.actions", done, none, skip, back),
    );
    draw();
    return card;
  }

  await next();
  return [heading, place];
}
