// Writes the programs that fetch what a plot shows: the user's own, followed by a slice and a reduction.
// The server pushes the slice down, so it computes little more than is asked for.

/**
 * @typedef {import("./api.js").Program} Program
 * @typedef {{start: number, stop: number, step: number}} Span Blocks of `step` indices; the last may be shorter.
 * @typedef {object} Source A line, a matrix or an image within an output.
 * @property {Program} program
 * @property {string} output Its name, such as `result.1`.
 * @property {string} dtype
 * @property {number[]} indices Along the leading axes.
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
 * The dtype in which the elements of `dtype` are fetched.
 * @param {string} dtype
 */
export function fetchedAs(dtype) {
  /** @type {Record<string, string>} */
  const others = { bool: "uint8", float16: "float32", bfloat16: "float32", complex64: "float32", complex128: "float64" };
  return others[dtype] ?? dtype;
}

/**
 * The first element of each block.
 * @param {Source} source
 * @param {Span[]} spans
 */
export function samples(source, spans) {
  return continued(source, `x[${spans.map(({ start, stop, step }) => `${start}:${stop}:${step}`).join(", ")}]`);
}

/**
 * The least value of each block, and in a second row the greatest.
 * @param {Source} source
 * @param {Span} along
 */
export function envelope(source, along) {
  return continued(source, `stack([${blocks("nanmin", [along])}, ${blocks("nanmax", [along])}])`);
}

/**
 * The `mean`, `min` or `max` of each block, apart from its NaNs.
 * @param {Source} source
 * @param {Span[]} spans
 * @param {string} reduction
 */
export function reduced(source, spans, reduction) {
  return continued(source, blocks(`nan${reduction}`, spans));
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
 * The user's program, and then `last` with the source as `x`.
 * @param {Source} source
 * @param {string} last
 * @returns {Program}
 */
function continued({ program, output, dtype, indices, part }, last) {
  const items = output.split(".").slice(1).map((index) => `[${Number(index)}]`).join("");
  const x = `asarray(__last__${items})[${[...indices, "..."]}]`;
  const real = dtype.startsWith("complex") ? `${part}(${x})` : x;
  // Every statement must be indented as the first is.
  const indentation = program.expr.match(/^[ \t]*(?=[^\s#])/m)?.[0] ?? "";
  return { ...program, expr: `${program.expr}\n${indentation}x = ${real}.astype("${fetchedAs(dtype)}"); ${last}` };
}
