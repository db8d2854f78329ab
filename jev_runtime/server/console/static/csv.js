// Writes CSV as `jev-serve classify` does, so that no cell opens as a formula.

const FORMULA = /^(?:[\t\r]|\s*[=+\-@])/;
const NUMBER = /^ *[+-]?(?:\d[\d.,' \xa0]*|[.,]\d+)(?:[eE][+-]?\d+)? ?%? *$/;

function cell(value) {
  let text = String(value ?? "");
  if (FORMULA.test(text) && !NUMBER.test(text)) text = `'${text}`;
  // Where Excel splits at semicolons, a bare one would start a cell.
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** The mark at its start tells Excel that it is UTF-8. */
export const csvOf = (rows) =>
  new Blob(["\ufeff", ...rows.map((row) => `${row.map(cell).join(",")}\r\n`)], { type: "text/csv" });
