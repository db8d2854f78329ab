// Choosing a spreadsheet, and seeing what the service read in it.

import { call } from "./api.js";
import { button, card, checkbox, field, fill, h, load, notices, said, table } from "./dom.js";
import { count } from "./words.js";

const [SAMPLED, SHOWN] = [300, 5]; // rows
const FLAGS = { sheet: "Sheet", "header-line": "Header line", encoding: "Encoding", "no-quotes": "Quotes are just text" };

/** The reader speaks of the commands' flags, which are fields here. */
const reworded = (text) => text.replace(/--(sheet|header-line|encoding|no-quotes)\b/g, (_, flag) => `“${FLAGS[flag]}”`);

/** `next` is given the upload, and returns the steps that follow. */
export function fileSteps(page, about, next) {
  const { body_bytes: bytes, file_rows: rows } = page.me.limits;
  const limit = `${Number((bytes / 2 ** 20).toFixed(1))} MB and ${count(rows, "row")}`;
  const [rest, tuning] = [h("div.stack"), h("div")];
  const options = {};
  let file;

  async function preview() {
    const chosen = { ...options, name: file.name };
    const sent = file;
    async function read(more) {
      const pairs = Object.entries({ ...chosen, ...more }).flatMap(([name, value]) => [value].flat().map((v) => [name, v]));
      const query = new URLSearchParams(pairs.filter(([, value]) => value !== "" && value != null));
      const reply = await call("POST", `files/read?${query}`, sent, page.signal).catch((error) => {
        if (error.status === 422) error.message = reworded(error.message);
        throw error;
      });
      return { ...reply, notices: reply.notices.map(reworded) };
    }
    if (file.size > bytes) throw new Error(`This file is over the limit of ${limit}. The jev-serve command has none.`);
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
      next({ ...found, name: file.name, read, ...guesses(found) }),
    ];
  }

  const again = () => load(rest, preview, "Reading the file…");
  const option = (name, label, more) =>
    field(label, h("input", { oninput: (event) => (options[name] = event.target.value), ...more }));

  async function choose(chosen) {
    if (!chosen || !(await page.mayDiscard())) return;
    file = chosen;
    page.discard?.();
    if (!tuning.firstChild) {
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

  const input = h("input", { type: "file", onchange: (event) => choose(event.target.files[0]) });
  function ondrop(event) {
    if (event.dataTransfer.files.length) input.files = event.dataTransfer.files;
    choose(event.dataTransfer.files[0]);
  }
  const hint = `Choose one, or drop it here: CSV, Excel, JSON Lines or Parquet, up to ${limit}.`;
  return h("div.stack", card(null, h("p", about), h("div.drop", { ondrop }, field("File", input, hint)), tuning), rest);
}

/** The text is likely the column that says most, and the label one that repeats itself. */
function guesses({ columns, rows }) {
  const facts = columns.map((name, place) => {
    const cells = rows.map(({ cells }) => cells[place]).filter(Boolean);
    return { name, length: [...new Set(cells)].join("").length, repeats: cells.length - new Set(cells).size };
  });
  const [text] = facts.toSorted((a, b) => b.length - a.length);
  const named = ({ name }) => /label|categor|class|intent|topic|tag|team|answer/i.test(name);
  const others = facts.filter((fact) => fact !== text);
  return { text: text.name, label: (others.find(named) ?? others.findLast(({ repeats }) => repeats > 0))?.name };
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
