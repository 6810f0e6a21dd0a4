// A line plot. Where a pixel covers many elements, it shows their least and greatest.

import { labelColumns, share, valueTicks } from "./axes.js";
import { element, extremes } from "./format.js";
import { Plot } from "./plot.js";
import { envelope, key, samples, span } from "./regions.js";

/** Over more elements than this, a sample is shown while the server reads them all. */
const SLOW = 2 ** 27;

export class Line {
  /** @type {{along: import("./regions.js").Span, data: import("./regions.js").Region, limits: number[]} | null} */
  #shown = null;
  #source;
  /** @type {HTMLElement[]} */
  controls = [];

  /**
   * @param {import("./regions.js").Source} source
   * @param {number[]} shape
   * @param {AbortSignal} closed
   */
  constructor(source, shape, closed) {
    this.#source = source;
    this.lengths = shape;
    this.plot = new Plot(this, closed);
  }

  /** @type {import("./plot.js").Painter["frame"]} */
  frame(width, height) {
    return { left: 64, top: 12, width: Math.max(width - 96, 1), height: height - 40 };
  }

  /** @param {AbortSignal} signal */
  async load(signal) {
    const [from, to] = this.plot.ranges[0];
    // With one more on each side, the line runs on to the edges.
    const along = span(from - 1, to + 1, this.lengths[0], (to - from + 2) / this.plot.frame.width / devicePixelRatio);
    const show = (/** @type {import("./regions.js").Region} */ data) => {
      this.#shown = { along, data, limits: extremes(data.values) };
      return data.bytes;
    };
    if (to - from > SLOW) {
      show(await samples(this.#source, [along], signal));
      this.plot.draw();
    }
    const bytes = show(await (along.step > 1 ? envelope(this.#source, along, signal) : samples(this.#source, [along], signal)));
    const note = this.#shown?.limits.length ? "" : ", no finite value";
    const how = along.step > 1 ? `, min and max of each ${along.step.toLocaleString("en")}` : "";
    return { bytes, summary: `[${along.start}:${along.stop}]${how}${note}` };
  }

  /** @type {import("./plot.js").Painter["paint"]} */
  paint(pen, ink) {
    const { frame, ranges: [[from, to]] } = this.plot;
    labelColumns(pen, frame, [from, to]);
    if (!this.#shown?.limits.length) return;
    const { along, data: { values, shape }, limits } = this.#shown;
    const margin = limits[0] < limits[1] ? 0 : Math.max(Math.abs(limits[0]) / 2, 1);
    const [low, high] = [Math.max(limits[0] - margin, -Number.MAX_VALUE), Math.min(limits[1] + margin, Number.MAX_VALUE)];
    const y = (/** @type {number} */ value) => frame.top + frame.height * (0.97 - 0.94 * share(value, low, high));
    const { offset, marks } = valueTicks(low, high, frame.height / 45);
    Object.assign(pen, { textAlign: "left", textBaseline: "bottom" }).fillText(offset, frame.left, frame.top);
    Object.assign(pen, { textAlign: "right", textBaseline: "middle" });
    for (const [value, label] of marks) {
      pen.fillStyle = ink.text;
      pen.fillText(label, frame.left - 8, y(value), frame.left - 8);
      pen.fillStyle = ink.rule;
      pen.fillRect(frame.left, Math.round(y(value)), frame.width, 1);
    }

    const count = shape[shape.length - 1];
    const pitch = (frame.width * along.step) / (to - from);
    const [line, dots] = [new Path2D(), new Path2D()];
    /** @type {(block: number) => number[]} */
    const heights = (block) =>
      (block < 0 || block >= count ? [] : [values[block], values[values.length - count + block]])
        .map((value) => Math.min(Math.max(y(Number(value)), -frame.height), 2 * frame.height))
        .filter((height) => !Number.isNaN(height));
    for (let block = 0; block < count; block++) {
      const start = along.start + block * along.step;
      const x = frame.left + (((start + Math.min(start + along.step, along.stop)) / 2 - from) / (to - from)) * frame.width;
      const [least, greatest] = heights(block);
      if (least === undefined) continue;
      const follows = heights(block - 1).length > 0;
      if (follows) line.lineTo(x, least);
      else line.moveTo(x, least);
      line.lineTo(x, greatest);
      // A value between two NaNs has no line to show it.
      if (pitch > 8 || !(follows || heights(block + 1).length)) {
        dots.moveTo(x, least);
        dots.arc(x, least, pitch > 8 ? 2.5 : 1.2, 0, 2 * Math.PI);
      }
    }
    pen.save();
    pen.rect(frame.left, frame.top, frame.width, frame.height);
    pen.clip();
    Object.assign(pen, { strokeStyle: ink.accent, fillStyle: ink.accent, lineWidth: 1.3, lineJoin: "round" });
    pen.stroke(line);
    pen.fill(dots);
    pen.restore();
  }

  /** @param {number[]} place */
  read([index]) {
    if (!this.#shown || index < this.#shown.along.start || index >= this.#shown.along.stop) return "";
    const { along: { start, stop, step }, data: { values, shape, dtype } } = this.#shown;
    const block = Math.floor((index - start) / step);
    const first = start + block * step;
    const text = (/** @type {number} */ at) => element(values[at], this.#source.dtype === "bool" ? "bool" : dtype);
    if (shape.length === 1) return `${key(this.#shown.data, [first])} = ${text(block)}`;
    return `${key(this.#shown.data, [`${first}:${Math.min(first + step, stop)}`])} = ${text(block)} … ${text(shape[1] + block)}`;
  }
}
