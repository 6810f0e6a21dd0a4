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

/** An axis up to this long, such as one of channels, is at first given a slider rather than plotted. */
const SHORT = 8;

/** The choices for the last shape that was shown, which hold when an edited program gives that shape again. */
let kept = { shape: "", view: "", places: [0], plotted: new Map() };

/**
 * @param {Output} output
 * @param {boolean} mayRunAgain
 */
function viewsOf({ shape, dtype, data }, mayRunAgain) {
  const rank = shape.length;
  const hasChannels = rank >= 3 && [3, 4].includes(shape[rank - 1]) && shape[rank - 2] > 4 && !dtype.startsWith("complex");
  const image = hasChannels ? [{ name: "Image", axes: 3, kind: HeatMap }] : [];
  const others = [{ name: "Heat map", axes: 2, kind: HeatMap }, { name: "Line", axes: 1, kind: Line }];
  // A few channels along one long axis are lines.
  if (shape.filter((length) => length > SHORT).length === 1 && count(shape) > 1000) others.reverse();
  const all = ["uint8", "uint16"].includes(dtype) ? [...image, ...others] : [...others, ...image];
  const plots = all.filter(({ axes }) => mayRunAgain && axes <= rank);
  const table = data === undefined ? [] : [{ name: "Table", axes: Math.min(rank, 2) }];
  return /** @type {View[]} */ (count(shape) <= FEW ? [...table, ...plots] : [...plots, ...table]);
}

/**
 * The sets of axes that a view can show, the most natural first. An image and a table take the last ones.
 * @param {number[]} shape
 * @param {View} view
 */
function axesFor(shape, { axes, kind }) {
  const all = [...shape.keys()];
  if (!kind || axes > 2) return [all.slice(shape.length - axes)];
  const sets = all.flatMap((last) => (axes === 1 ? [[last]] : all.slice(0, last).map((first) => [first, last])));
  const long = (/** @type {number[]} */ set) => set.filter((axis) => shape[axis] > SHORT).length;
  return sets.reverse().sort((a, b) => long(b) - long(a));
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
  if (!shape.every(Number.isSafeInteger)) return note("An axis of 2⁵³ elements or more is too long to plot. Take a slice.");
  const views = viewsOf(output, program !== null);
  if (!views.length) return note("A plot would run this program, and so its save, again. Open a saved array, or leave the save out.");

  const [controls, body] = [make("div", { className: "bar" }), make("div", { className: "view" })];
  const [current, switcher, axisMenu] = [new Latest(), make("span"), make("span")];
  closed.addEventListener("abort", () => current.next());
  if (kept.shape !== `${dtype} ${shape}`) kept = { shape: `${dtype} ${shape}`, view: "", places: shape.map(() => 0), plotted: new Map() };
  const label = (/** @type {number} */ axis) => dims[axis] ?? `axis ${axis}`;

  /** @type {(view: View, plotted: number[]) => void} */
  const draw = ({ axes, kind }, plotted) => {
    const indices = kept.places.map((place, axis) => (plotted.includes(axis) ? null : place));
    const source = program && { program, output: name, dtype, shape, indices, part: "abs" };
    const signal = current.next();
    const view = kind && source && new kind(source, plotted.map((axis) => shape[axis]), signal);
    const values = make("div", { className: "view" });
    const update = () => {
      if (view) view.plot.reload(0);
      else fill(values, sheet(indices.reduce((part, index) => (index === null ? part : part[index]), data), dtype, axes));
    };
    const sliders = indices.map((index, axis) =>
      index !== null && shape[axis] > 1 && slider(label(axis), shape[axis], index, (moved) => {
        indices[axis] = kept.places[axis] = moved;
        update();
      }));
    const parts = view && dtype.startsWith("complex") &&
      menu("Part", ["abs", "real", "imag", "angle"], (part) => ((source.part = part), update()));
    // The switcher and the menu of axes stay in place, so that they keep the focus.
    [...controls.children].filter((child) => child !== switcher && child !== axisMenu).forEach((child) => child.remove());
    controls.append(...(view ? view.controls : []), ...(parts ? [parts] : []));
    fill(body, make("div", { className: "bar sliders" }, ...sliders), ...(view ? view.plot.elements : [values]));
    if (!view) update();
  };
  const show = (/** @type {number} */ chosen) => {
    const view = views[chosen];
    const sets = axesFor(shape, view);
    const names = sets.map((set) => set.map(label).join(" × "));
    const choose = (/** @type {number} */ index) => {
      kept.plotted.set((kept.view = view.name), index);
      draw(view, sets[index]);
    };
    const first = kept.plotted.get(view.name) ?? 0;
    if (sets.length > 1) controls.append(fill(axisMenu, menu("Axes", names, (_, index) => choose(index), names[first])));
    else axisMenu.remove();
    choose(first);
  };
  const names = views.map((view) => view.name);
  const buttons = choices("View", names, show, Math.max(names.indexOf(kept.view), 0));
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
