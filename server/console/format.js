// Numbers, shapes and sizes as people read them.

/** @param {number[]} shape */
export const count = (shape) => shape.reduce((product, length) => product * Number(length), 1);

/** @param {string} dtype */
export const itemSize = (dtype) => Number(dtype.match(/\d+/)?.[0] ?? 8) / 8;

/** @param {string} dtype */
export const isTime = (dtype) => /^(datetime|timedelta)64/.test(dtype);

/** @param {number} value */
export const rounded = (value, digits = 3) => Number(value.toPrecision(digits));

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), units.length - 1);
  return `${rounded(count / 1000 ** power)} ${units[power]}`;
}

/** @param {number} ms */
export const duration = (ms) => (ms < 1000 ? `${rounded(ms, 2)} ms` : `${rounded(ms / 1000, 2)} s`);

/** @param {{dtype: string, shape: number[]}} tensor */
export function describe({ dtype, shape }) {
  const lengths = shape.map((length) => length.toLocaleString("en")).join(" × ");
  return shape.length ? `${dtype} · ${lengths} · ${bytes(count(shape) * itemSize(dtype))}` : dtype;
}

/**
 * An element, in the fewest digits that tell it from its neighbours.
 * @param {unknown} value From a typed array or from JSON.
 * @param {string} dtype
 * @returns {string}
 */
export function element(value, dtype) {
  if (Array.isArray(value)) {
    const [real, imaginary] = value.map((part) => element(part, ""));
    return `${real}${imaginary.startsWith("-") ? "" : "+"}${imaginary}j`;
  }
  if (isTime(dtype)) return String(value ?? "NaT");
  if (dtype === "bool") return value ? "True" : "False";
  if (Object.is(value, -0)) return "-0";
  if (dtype === "float32" && typeof value === "number") {
    const exact = Math.fround(value);
    const roundings = [1, 2, 3, 4, 5, 6, 7, 8, 9].map((digits) => rounded(exact, digits));
    value = roundings.find((short) => Math.fround(short) === exact) ?? value;
  }
  return String(value).replace("Infinity", "inf").replace("NaN", "nan");
}

/**
 * The least and greatest finite value, or nothing if there is none.
 * @param {ArrayLike<number | bigint>} values
 */
export function extremes(values) {
  let [low, high] = [Infinity, -Infinity];
  for (let index = 0; index < values.length; index++) {
    const value = Number(values[index]);
    if (value < low && value > -Infinity) low = value;
    if (value > high && value < Infinity) high = value;
  }
  return low <= high ? [low, high] : [];
}
