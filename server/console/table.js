// A small result's values.

import { make } from "./dom.js";
import { element } from "./format.js";

/**
 * A table of a matrix or a line, or a single value on its own.
 * @param {any} data Nested lists, as JSON has them.
 * @param {string} dtype
 * @param {number} rank
 */
export function sheet(data, dtype, rank) {
  if (rank === 0) return make("p", { className: "scalar" }, element(data, dtype));
  /** @type {unknown[][]} */
  const rows = rank === 1 ? data.map((/** @type {unknown} */ value) => [value]) : data;
  const headings = rank === 1 ? ["value"] : rows[0].map((_, column) => String(column));
  const head = make("tr", {}, ...["", ...headings].map((text) => make("th", { scope: "col" }, text)));
  const body = rows.map((row, index) =>
    make("tr", {}, make("th", { scope: "row" }, String(index)), ...row.map((value) => make("td", {}, element(value, dtype)))));
  const table = make("table", {}, make("thead", {}, head), make("tbody", {}, ...body));
  return make("div", { className: "sheet", tabIndex: 0, role: "region", ariaLabel: "Values" }, table);
}
