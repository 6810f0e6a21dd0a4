// Searches the catalogue of ops.

import { explain, get } from "./api.js";
import { entry, fill, make, part, prose } from "./dom.js";

/**
 * @typedef {{name: string, default: string | null, keyword_only: boolean, variadic: boolean}} Param
 * @typedef {{name: string, aliases: string[], family: string, summary: string, params: Param[], example: string}} Op
 */

/** @type {Op[] | undefined} */
let catalogue;

/**
 * Lists the ops that match the search box, and keeps doing so.
 * @param {(example: string) => void} run
 */
export async function showOps(run) {
  const [list, search] = [part("ops", HTMLElement), part("op-search", HTMLInputElement)];
  try {
    catalogue ??= /** @type {Op[]} */ ((await get("v1/ops")).ops);
  } catch (error) {
    fill(list, make("li", {}, make("p", { className: "bad" }, explain(error))));
    return;
  }
  const ops = catalogue;
  const show = () => {
    const query = search.value.trim().toLowerCase().replace(/^np\./, "");
    const found = ops.filter((op) => rank(op, query) >= 0).sort((a, b) => rank(a, query) - rank(b, query));
    const items = found.map((op) => {
      const title = make("code", {}, make("b", {}, op.name), `(${signature(op.params)})`);
      return entry(title, prose(op.summary), () => run(op.example));
    });
    fill(list, ...(items.length ? items : [make("li", {}, make("p", { className: "faint" }, "No op matches."))]));
  };
  search.oninput = show;
  show();
}

/**
 * How well an op matches, from 0 for best, or -1.
 * @param {Op} op
 * @param {string} query
 */
function rank({ name, aliases, family, summary }, query) {
  const names = [name, ...aliases].flatMap((full) => [full, full.replace(/.*\./, "")]);
  const text = `${names} ${family} ${summary}`.toLowerCase();
  return [
    names.includes(query),
    names.some((known) => known.startsWith(query)),
    names.some((known) => known.includes(query)),
    query.split(/\s+/).every((word) => text.includes(word)),
  ].indexOf(true);
}

/** @param {Param[]} params */
function signature(params) {
  const star = params.findIndex((param) => param.keyword_only || param.variadic);
  return params
    .map(({ name, variadic, default: value }, index) =>
      `${index !== star ? "" : variadic ? "*" : "*, "}${name}${value === null ? "" : `=${value}`}`)
    .join(", ");
}
