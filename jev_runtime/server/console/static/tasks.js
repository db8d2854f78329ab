// The list of tasks, and what the pages about one task share.

import { badge } from "./answers.js";
import { empty, field, h, link, select, table } from "./dom.js";
import { count, percent } from "./words.js";

export async function tasksPage(page) {
  const tasks = await page.tasks();
  const create = page.may("manage") && link("New task from a spreadsheet", "#/new", "primary");
  const about = "A task is a set of questions that has learned from your labels.";
  const worst = (task, figure) => {
    const found = Object.values(task.quality).map(figure);
    return found.length ? percent(Math.min(...found)) : "–";
  };
  const rows = tasks.map((task) => [
    h("a", { href: `#/tasks/${task.name}` }, task.name),
    stateOf(task),
    count(task.examples),
    worst(task, (quality) => quality.accuracy),
    task.max_error || Object.keys(task.targets).length ? worst(task, (quality) => quality.guarantee?.accepted ?? 0) : "–",
  ]);
  if (!tasks.length) return [h("h1", "Tasks"), empty("No tasks yet", about, create)];
  return [
    h("div.heading", h("h1", "Tasks"), create),
    h("p.lead", about),
    h("div.card.tasks", table("Tasks", ["Task", "State", "Examples", "Right", "Automated"], rows)),
  ];
}

/** Whether it gets most texts of some option wrong, however good its accuracy looks. */
export const overlooks = ({ options }) => Object.values(options).some(({ examples, recall }) => examples >= 5 && (recall ?? 1) < 0.5);

export function stateOf(task) {
  if (task.state === "learning") return badge("busy", "Learning");
  if (task.state === "failed") return badge("bad", "Learning failed");
  if (task.drift.alarm || Object.values(task.quality).some(overlooks)) return badge("warn", "Needs a look");
  return Object.keys(task.quality).length ? badge("good", "Ready") : badge("none", "Not taught yet");
}

export function taskHeading(page, task, current, actions) {
  const tabs = [
    ["Overview", `#/tasks/${task.name}`, "decide"],
    ["Examples", `#/tasks/${task.name}/examples`, "review"],
    ["Options", `#/tasks/${task.name}/options`, "review"],
    ["Review", `#/review/${task.name}`, "review"],
    ["Try", `#/?task=${task.name}`, "decide"],
    ["Classify", `#/classify?task=${task.name}`, "decide"],
  ];
  return [
    h("div.heading", h("div.actions", h("h1", task.name), stateOf(task)), actions && h("div.actions.tools", actions)),
    h(
      "nav.tabs",
      { "aria-label": "This task" },
      tabs.map(([name, href, role]) => page.may(role) && h("a", { href, "aria-current": name === current && "page" }, name)),
    ),
  ];
}

export function nameField(value, change) {
  const rules = { required: true, pattern: "[A-Za-z0-9][A-Za-z0-9_.\\-]{0,63}", autocomplete: "off" };
  const input = h("input", { ...rules, value, oninput: (event) => change(event.target.value) });
  return field("Task name", input, "Letters, digits, - and _, without spaces.");
}

export async function checkIsNew(page, name) {
  if ((await page.tasks()).some((task) => task.name === name)) {
    throw new Error(`There is already a task named ${name}. Choose another name.`);
  }
}

export function errorField(value, change) {
  const rates = [...new Set([0.01, 0.02, 0.05, 0.1, 0.2, value].filter(Boolean))].sort((a, b) => a - b);
  const options = [...rates.map((rate) => [rate, `At most ${percent(rate, 1)} wrong`]), ["", "No guarantee"]];
  const hint = "It automates only the answers that it can keep within this, and leaves the rest to people.";
  return field("Mistakes you can accept", select(options, value ?? "", (rate) => change(Number(rate) || null)), hint);
}

export const KEEP_TEXTS = "Keep the texts that it decides, so that people can review them";
