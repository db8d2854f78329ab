// Choosing a spreadsheet, and seeing what the service read in it.

import { call } from "./api.js";
import { button, card, checkbox, field, fill, h, load, notices, said, table } from "./dom.js";
import { count } from "./words.js";

const [SAMPLED, SHOWN] = [300, 5]; // rows
const FLAGS = {
  sheet: "Sheet",
  "header-line": "Header line",
  encoding: "Encoding",
  "no-quotes": "Quotes are just text",
  "text-column": "The text is in",
  tags: "Several tags",
  "no-tags": "One answer",
  option: "More options",
};
const LABEL_NAME = /\b(labels?|categor(y|ies)|class|intent|topic|tags?|team|answer|sentiment|target)\b/i;
const SAVED_AGAIN = "This file has been moved or saved again since you chose it. Choose it again.";

/** The reader speaks of the commands' flags, which are fields here. */
const reworded = (text) => 
  text
    .replace(/, or in --questions| --labels-from says otherwise\.|\. If numbers count the options.*/, "")
    .replace(/--([a-z-]+)/g, (flag, name) => (Object.hasOwn(FLAGS, name) ? `“${FLAGS[name]}”` : flag));

/** `next` is given the upload, and returns the steps that follow. */
export function fileSteps(page, about, next) {
  const { body_bytes: bytes, file_rows: rows } = page.me.limits;
  const limit = `${Number((bytes / 2 ** 20).toFixed(1))} MB and ${count(rows, "row")}`;
  const [rest, tuning] = [h("div.stack"), h("div")];
  let [options, file] = [{}, undefined];

  async function preview() {
    const chosen = { ...options, name: file.name };
    const picked = file;
    if (file.size > bytes) throw new Error(`This file is over the limit of ${limit}. The jev-serve command has none.`);
    // A browser cannot read a file again once that has changed, and the answers must fit these rows.
    const bytesOf = (blob) => blob.arrayBuffer().catch(() => Promise.reject(new Error(SAVED_AGAIN)));
    const sent = new Blob([await bytesOf(picked)]);
    function query(more) {
      const pairs = Object.entries({ ...chosen, ...more }).flatMap(([name, value]) => [value].flat().map((v) => [name, v]));
      return new URLSearchParams(pairs.filter(([, value]) => value !== "" && value != null));
    }
    const checkUnchanged = () => bytesOf(picked.slice(0, 1));
    function write(more, added) {
      const form = new FormData();
      form.set("file", sent);
      form.set("added", new Blob([JSON.stringify(added)]));
      return call("POST", `files/write?${query(more)}`, form, page.signal);
    }
    async function read(more, signal = page.signal) {
      await checkUnchanged();
      const reply = await call("POST", `files/read?${query(more)}`, sent, signal).catch((error) => {
        if (error.status === 422) error.message = reworded(error.message);
        throw error;
      });
      return { ...reply, notices: reply.notices.map(reworded) };
    }
    const found = await read({ limit: SAMPLED }).catch((error) => {
      tuning.firstChild.open = error.status === 422;
      throw error;
    });
    tuning.firstChild.open ||= found.notices.length > 0;
    if (!found.count) throw new Error("This file has no rows.");
    const shown = found.rows.slice(0, SHOWN).map(({ cells }) => cells.map((cell) => said(cell, "div.excerpt")));
    return [
      card(
        "What was read",
        said(`${count(found.count, "row")} of ${file.name} (${found.account}).`, "p"),
        notices(found.notices),
        table("The first rows", found.columns.map((name) => said(name)), shown),
      ),
      next({ ...found, name: picked.name, read, write, checkUnchanged, ...guesses(found) }),
    ];
  }

  const again = () => load(rest, preview, "Reading the file…");
  const option = (name, label, more) =>
    field(label, h("input", { oninput: (event) => (options[name] = event.target.value), ...more }));

  async function choose(chosen) {
    if (!chosen || !(await page.mayDiscard())) return;
    const isNew = chosen !== file;
    file = chosen;
    page.discard?.();
    if (isNew) {
      options = {};
      const fields = h(
        "div.row",
        option("sheet", "Sheet"),
        option("header_line", "Header line (0 for none)", { type: "number", min: 0 }),
        option("encoding", "Encoding"),
      );
      const quotes = checkbox("Quotes are just text", false, (on) => (options.quotes = !on));
      const reread = button("Read it again", () => choose(file));
      fill(tuning, h("details", h("summary", "Was it read wrongly?"), h("div.stack", fields, quotes, h("div", reread))));
    }
    await again();
  }

  // Emptied first, or choosing the same file again would do nothing.
  const input = h("input", { type: "file", onclick: () => (input.value = ""), onchange: (event) => choose(event.target.files[0]) });
  function ondrop(event) {
    if (event.dataTransfer.files.length) input.files = event.dataTransfer.files;
    choose(event.dataTransfer.files[0]);
  }
  const hint = `Choose one, or drop it here: CSV, Excel, JSON Lines or Parquet, up to ${limit}.`;
  return h("div.stack", card(null, h("p", about), h("div.drop", { ondrop }, field("File", input, hint)), tuning), rest);
}

/** The text is likely the column with most words. A label is guessed only from its name, or for lack of any other. */
function guesses({ columns, rows }) {
  const isCode = (word) => /^[!-~]*[\d/@_][!-~]*$/.test(word); // an address, a date or an id
  const facts = columns.map((name, place) => {
    const cells = rows.map(({ cells }) => cells[place]).filter(Boolean);
    const distinct = [...new Set(cells)];
    const letters = distinct.join(" ").split(/\s+/).filter((word) => !isCode(word)).join("").length;
    const spaces = distinct.join("").split(" ").length - 1;
    return { name, wordiness: letters + spaces, repeats: distinct.length < cells.length };
  });
  const [text] = facts.toSorted((a, b) => b.wordiness - a.wordiness);
  const named = ({ name }) => LABEL_NAME.test(name.replace(/([a-z])([A-Z])/g, "$1 $2").replaceAll("_", " "));
  const others = facts.filter((fact) => fact !== text);
  return { text: text.name, label: (others.find(named) ?? (others.length === 1 && others[0].repeats ? others[0] : undefined))?.name };
}

/** Boxes to tick, which keep `chosen` up to date. */
export const columnBoxes = (legend, columns, chosen) =>
  h(
    "fieldset.boxes",
    h("legend", legend),
    columns.map((name) => checkbox(said(name), chosen.has(name), (on) => (on ? chosen.add(name) : chosen.delete(name)))),
  );

export function ticked(columns, chosen, what) {
  if (!chosen.size) throw new Error(`Tick the column that holds ${what}.`);
  return columns.filter((name) => chosen.has(name));
}
