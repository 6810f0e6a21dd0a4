// Fetches what a plot shows, by the user's own program followed by a slice and a reduction.
// The server pushes the slice down, so it computes little more than is asked for.

import { Refusal, tensor } from "./api.js";
import { isTime } from "./format.js";

/**
 * @typedef {import("./api.js").Program} Program
 * @typedef {{start: number, stop: number, step: number}} Span Blocks of `step` indices; the last may be shorter.
 * @typedef {import("./api.js").Tensor & {indices: (number | null)[]}} Region
 * @typedef {object} Source A line, a matrix or an image within an output.
 * @property {Program} program
 * @property {string} output Its name, such as `result.1`.
 * @property {string} dtype
 * @property {number[]} shape
 * @property {(number | null)[]} indices Along each axis, or null where it is plotted.
 * @property {string} part The op that makes a complex value real.
 */

/**
 * Blocks of at least `size` indices that cover `from` to `to`. They lie on a fixed grid, so that a picture
 * does not shimmer as it is moved.
 * @param {number} from
 * @param {number} to
 * @param {number} length
 * @param {number} size
 * @returns {Span}
 */
export function span(from, to, length, size) {
  const step = Math.max(1, Math.ceil(size));
  const start = Math.max(0, Math.floor(from / step) * step);
  return { start, stop: Math.min(length, Math.ceil(to / step) * step), step };
}

/**
 * The dtype in which the elements of `dtype` are fetched. A time is plotted as its count, and NaT as a gap.
 * @param {string} dtype
 */
export function fetchedAs(dtype) {
  /** @type {Record<string, string>} */
  const others = { bool: "uint8", float16: "float32", bfloat16: "float32", complex64: "float32", complex128: "float64" };
  return isTime(dtype) ? "float64" : (others[dtype] ?? dtype);
}

/**
 * The first element of each block.
 * @param {Source} source
 * @param {Span[]} spans
 * @param {AbortSignal} signal
 */
export function samples(source, spans, signal) {
  return continued(source, signal, `x[${spans.map(({ start, stop, step }) => `${start}:${stop}:${step}`).join(", ")}]`);
}

/**
 * The least value of each block, and in a second row the greatest.
 * @param {Source} source
 * @param {Span} along
 * @param {AbortSignal} signal
 */
export function envelope(source, along, signal) {
  return continued(source, signal, `stack([${blocks("nanmin", [along])}, ${blocks("nanmax", [along])}])`);
}

/**
 * The `mean`, `min` or `max` of each block, apart from its NaNs.
 * @param {Source} source
 * @param {Span[]} spans
 * @param {string} reduction
 * @param {AbortSignal} signal
 */
export function reduced(source, spans, reduction, signal) {
  return continued(source, signal, blocks(`nan${reduction}`, spans));
}

/**
 * Reduces whole blocks through a reshape, which is a view, and joins a short last block to them.
 * @param {string} op
 * @param {Span[]} spans
 * @param {Span[]} even The leading axes, already cut into blocks of one length.
 * @returns {string}
 */
function blocks(op, spans, even = []) {
  if (even.length === spans.length) {
    const keys = even.map(({ start, stop }) => `${start}:${stop}`);
    const shape = even.flatMap(({ start, stop, step }) => [(stop - start) / step, step]);
    return `${op}(x[${keys}].reshape(${shape}), axis=(${even.map((_, axis) => 2 * axis + 1)},))`;
  }
  const { start, stop, step } = spans[even.length];
  const cut = stop - ((stop - start) % step);
  const pieces = [{ start, stop: cut, step }, { start: cut, stop, step: stop - cut }]
    .filter((piece) => piece.start < piece.stop)
    .map((piece) => blocks(op, spans, [...even, piece]));
  return `concat([${pieces.join(", ")}], axis=${even.length})`;
}

/**
 * Runs the user's program, and then `last` with the source as `x`. The result remembers the source's indices.
 * @param {Source} source
 * @param {AbortSignal} signal
 * @param {string} last
 * @returns {Promise<Region>}
 */
async function continued({ program, output, dtype, shape, indices: [...indices], part }, signal, last) {
  const [root, ...path] = output.split(".");
  const items = path.map((key) => `[${/^\d+$/.test(key) ? Number(key) : JSON.stringify(key)}]`).join("");
  // What the program prints must not come back with the region.
  const value = root === "print" ? `take_printed()${items}` : `(__last__${items}, take_printed())[0]`;
  // This line fails if a stored array has been replaced by one of another shape or dtype.
  const check = `x = asarray(${value}); broadcast_to(x, (${shape},)); x = x.reshape(${shape}); ` +
    `arange(1)[1 - int(can_cast(x.dtype, "${dtype}", "no"))]`;
  const x = `x[${indices.map((index) => index ?? ":")}]`;
  const counts = `where(isnat(${x}), nan, ${x}.astype("float64"))`;
  const real = isTime(dtype) ? counts : dtype.startsWith("complex") ? `${part}(${x})` : x;
  // Every statement must be indented as the first is.
  const indentation = program.expr.match(/^[ \t]*(?=[^\s#])/m)?.[0] ?? "";
  const expr = [program.expr, check, `x = ${real}.astype("${fetchedAs(dtype)}"); ${last}`].join(`\n${indentation}`);
  try {
    return { ...(await tensor({ ...program, expr }, signal)), indices };
  } catch (error) {
    if (!(error instanceof Refusal && error.line === expr.split("\n").length - 1)) throw error;
    throw new Refusal({ code: "conflict", detail: "The result's shape or dtype has changed. Run the program again." });
  }
}

/**
 * The key of an element or a block of a region in the whole output.
 * @param {Region} region
 * @param {(number | string)[]} plotted Along the plotted axes. The channels of an image need none.
 */
export function key({ indices }, [...plotted]) {
  return `[${indices.flatMap((index) => index ?? plotted.shift() ?? []).join(", ")}]`;
}
