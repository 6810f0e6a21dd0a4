// One output: the views that suit it, and sliders for the axes that a view has no room for.

import { Latest } from "./api.js";
import { choices, fill, make, menu } from "./dom.js";
import { count } from "./format.js";
import { HeatMap } from "./heatmap.js";
import { Line } from "./line.js";
import { sheet } from "./table.js";

/**
 * @typedef {import("./api.js").Output} Output
 * @typedef {{name: string, axes: number, kind?: typeof Line | typeof HeatMap}} View
 */

/** Up to this many elements, the table comes first. */
const FEW = 36;

/**
 * @param {Output} output
 * @param {boolean} mayRunAgain
 */
function viewsOf({ shape, dtype, data }, mayRunAgain) {
  const rank = shape.length;
  const isImage = rank >= 3 && [3, 4].includes(shape[rank - 1]) && shape[rank - 2] > 4 && !dtype.startsWith("complex");
  /** @type {View[]} */
  const all = [
    { name: "Image", axes: isImage ? 3 : Infinity, kind: HeatMap },
    { name: "Heat map", axes: 2, kind: HeatMap },
    { name: "Line", axes: 1, kind: Line },
  ];
  const plots = all.filter(({ axes }) => mayRunAgain && axes <= rank);
  const table = data === undefined ? [] : [{ name: "Table", axes: Math.min(rank, 2) }];
  return /** @type {View[]} */ (count(shape) <= FEW ? [...table, ...plots] : [...plots, ...table]);
}

/**
 * @param {Output} output
 * @param {{program: import("./api.js").Program | null, dims: (string | null)[]}} origin A program that saves
 *   is not given, since every plot would run it again.
 * @param {AbortSignal} closed
 */
export function showOutput(output, { program, dims }, closed) {
  const { name, dtype, data } = output;
  const shape = output.shape.map(Number);
  const note = (/** @type {string} */ text) => make("p", { className: "welcome" }, text);
  if (count(shape) === 0) return note("This result has no elements.");
  const views = viewsOf(output, program !== null);
  if (!views.length) return note("A plot would run this program, and so its save, again. Open the saved array to see it.");

  const [controls, body] = [make("div", { className: "bar" }), make("div", { className: "view" })];
  const current = new Latest();
  closed.addEventListener("abort", () => current.next());
  const [places, switcher] = [shape.map(() => 0), make("span")];
  /** @param {number} chosen */
  const show = (chosen) => {
    const { axes, kind } = views[chosen];
    const [indices, signal] = [places.slice(0, shape.length - axes), current.next()];
    const source = program && { program, output: name, dtype, indices, part: "abs" };
    const view = kind && source && new kind(source, shape.slice(indices.length), signal);
    const values = make("div", { className: "view" });
    const update = () => {
      if (view) view.plot.reload(0);
      else fill(values, sheet(indices.reduce((part, index) => part[index], data), dtype, axes));
    };
    const sliders = indices.map((index, axis) =>
      slider(dims[axis] ?? `axis ${axis}`, shape[axis], index, (moved) => {
        indices[axis] = places[axis] = moved;
        update();
      }));
    const parts = view && dtype.startsWith("complex") &&
      menu("Part", ["abs", "real", "imag", "angle"], (part) => ((source.part = part), update()));
    // The switcher stays in place, so that it keeps the focus.
    [...controls.children].filter((child) => child !== switcher).forEach((child) => child.remove());
    controls.append(...(view ? view.controls : []), ...(parts ? [parts] : []));
    fill(body, make("div", { className: "bar sliders" }, ...sliders), ...(view ? view.plot.elements : [values]));
    if (!view) update();
  };
  const buttons = choices("View", views.map((view) => view.name), show);
  if (views.length > 1) controls.prepend(fill(switcher, buttons));
  return make("div", { className: "output" }, controls, body);
}

/**
 * @param {string} label
 * @param {number} length
 * @param {number} index
 * @param {(index: number) => void} move
 */
function slider(label, length, index, move) {
  const shown = make("output", {}, String(index));
  const input = make("input", { type: "range", max: String(length - 1), value: String(index), ariaLabel: label });
  input.oninput = () => {
    shown.value = String(input.valueAsNumber);
    move(input.valueAsNumber);
  };
  return make("label", {}, make("bdi", {}, label), input, shown);
}
