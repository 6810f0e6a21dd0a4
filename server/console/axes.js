// Draws the ticks and labels around a plot.

import { rounded } from "./format.js";

/**
 * @typedef {{left: number, top: number, width: number, height: number}} Frame In CSS pixels.
 * @typedef {{text: string, rule: string, accent: string}} Ink
 */

/**
 * Round numbers from `low` to `high`, about `count` of them, with their labels.
 * @param {number} low
 * @param {number} high
 * @param {number} count
 * @param {number} finest The least distance between two.
 * @returns {[number, string][]}
 */
function ticks(low, high, count, finest = 0) {
  const rough = Math.max(high / count - low / count, finest);
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough);
  if (!step || !Number.isFinite(step)) return [[low, String(rounded(low, 6))]];
  const first = Math.ceil(low / step);
  const largest = Math.max(Math.abs(low), Math.abs(high));
  const label = (/** @type {number} */ value) => {
    if (finest) return value.toLocaleString("en");
    return value && (largest >= 1e7 || largest < 1e-4) ? value.toExponential().replace("+", "") : String(value);
  };
  return Array.from({ length: Math.ceil(count) + 1 }, (_, index) => rounded((first + index) * step, 15) + 0)
    .filter((value) => value <= high)
    .map((value) => [value, label(value)]);
}

/**
 * The ticks of an axis of values. Where those differ only in late digits, the labels leave out an `offset`.
 * @param {number} low
 * @param {number} high
 * @param {number} count
 */
export function valueTicks(low, high, count) {
  if (!(low < high && Math.abs(low) > 1e4 * (high - low))) return { offset: "", marks: ticks(low, high, count) };
  const offset = rounded(low, Math.min(Math.floor(Math.log10(Math.abs(low) / (high - low))), 17));
  const marks = ticks(low - offset, high - offset, count);
  return {
    offset: `${offset < 0 ? "−" : "+"} ${Math.abs(offset)}`,
    marks: marks.map(([value, label]) => /** @type {[number, string]} */ ([value + offset, label])),
  };
}

/**
 * Labels indices below the frame. An index stands at the middle of its cell.
 * @param {CanvasRenderingContext2D} pen
 * @param {Frame} frame
 * @param {number[]} range
 */
export function labelColumns(pen, frame, [from, to]) {
  const room = 44 + 9 * Math.ceil(to).toLocaleString("en").length;
  Object.assign(pen, { textAlign: "center", textBaseline: "top" });
  for (const [index, label] of ticks(from - 0.5, to - 0.5, Math.max(frame.width / room, 1), 1)) {
    const x = frame.left + ((index + 0.5 - from) / (to - from)) * frame.width;
    pen.fillRect(Math.round(x), frame.top + frame.height, 1, 4);
    pen.fillText(label, x, frame.top + frame.height + 8);
  }
}

/**
 * Labels indices to the left of the frame, from the top down.
 * @param {CanvasRenderingContext2D} pen
 * @param {Frame} frame
 * @param {number[]} range
 */
export function labelRows(pen, frame, [from, to]) {
  Object.assign(pen, { textAlign: "right", textBaseline: "middle" });
  for (const [index, label] of ticks(from - 0.5, to - 0.5, Math.max(frame.height / 50, 1), 1)) {
    const y = frame.top + ((index + 0.5 - from) / (to - from)) * frame.height;
    pen.fillRect(frame.left - 4, Math.round(y), 4, 1);
    pen.fillText(label, frame.left - 8, y, frame.left - 8);
  }
}

/**
 * How far `value` lies from `low` towards `high`. Halving keeps the difference of any two finite values finite.
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export const share = (value, low, high) => (value / 2 - low / 2) / (high / 2 - low / 2);
