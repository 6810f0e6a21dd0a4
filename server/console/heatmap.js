// A matrix as a heat map with a colour bar, or an RGB or RGBA tensor as an image.

import { tensor } from "./api.js";
import { labelColumns, labelRows, share, valueTicks } from "./axes.js";
import { make, menu } from "./dom.js";
import { element, extremes, itemSize, rounded } from "./format.js";
import { Plot } from "./plot.js";
import { fetchedAs, key, reduced, samples, span } from "./regions.js";

/** The most bytes that one view fetches, whatever the screen. */
const BUDGET = 3_600_000;

const COLOUR_MAPS = ["viridis", "magma", "inferno", "plasma", "cividis", "turbo", "gray", "coolwarm", "RdBu_r", "twilight"];

/** @type {Record<string, number>} The value of full brightness, if not 255. */
const WHITE = { bool: 1, uint16: 65535, float16: 1, bfloat16: 1, float32: 1, float64: 1 };

/** @type {Map<string, Uint32Array>} */
const palettes = new Map();

/** The last choice holds for later results too. */
let colourMap = COLOUR_MAPS[0];

/**
 * The server's own colours, one RGBA word each.
 * @param {string} name
 * @param {AbortSignal} signal
 */
async function palette(name, signal) {
  const expr = `colormap(arange(256)[None], "${name}")`;
  const colours = palettes.get(name) ?? new Uint32Array(Uint8Array.from((await tensor({ expr }, signal)).values, Number).buffer);
  palettes.set(name, colours);
  return colours;
}

export class HeatMap {
  /** @type {{spans: import("./regions.js").Span[], data: import("./regions.js").Region, reduction: string} | null} */
  #shown = null;
  #picture = new OffscreenCanvas(1, 1);
  /** @type {Uint32Array} */
  #colours = new Uint32Array();
  #reduction = "sample";
  #limits = [0, 1];
  #inputs = ["Minimum", "Maximum"].map((ariaLabel) =>
    make("input", { type: "number", step: "any", className: "limit", ariaLabel, oninput: () => this.#colour() }));
  #source;
  #channels;

  /**
   * @param {import("./regions.js").Source} source
   * @param {number[]} shape
   * @param {AbortSignal} closed
   */
  constructor(source, [rows, columns, channels = 0], closed) {
    this.#source = source;
    this.#channels = channels;
    this.lengths = [columns, rows];
    this.plot = new Plot(this, closed);
    this.controls = channels ? [] : [
      menu("Colours", COLOUR_MAPS, (name) => ((colourMap = name), this.plot.reload(0)), colourMap),
      make("label", {}, "From", this.#inputs[0], "to", this.#inputs[1]),
      menu("Per pixel", ["sample", "mean", "min", "max"], (name) => ((this.#reduction = name), this.plot.reload(0))),
    ];
  }

  /** @type {import("./plot.js").Painter["frame"]} */
  frame(canvasWidth, canvasHeight) {
    const room = { width: Math.max(canvasWidth - (this.#channels ? 96 : 152), 1), height: canvasHeight - 40 };
    const aspect = this.lengths[0] / this.lengths[1];
    // Elements are square, unless that would leave only a strip.
    const isSquare = aspect > 1 / 3 && aspect < 4;
    const width = isSquare ? Math.min(room.width, room.height * aspect) : room.width;
    const height = isSquare ? width / aspect : room.height;
    return { left: Math.round(64 + (room.width - width) / 2), top: Math.round(12 + (room.height - height) / 2), width, height };
  }

  /** @param {AbortSignal} signal */
  async load(signal) {
    const { frame: { width, height }, ranges } = this.plot;
    const size = itemSize(this.#reduction === "mean" ? "float64" : fetchedAs(this.#source.dtype)) * (this.#channels || 1);
    const affordable = Math.sqrt(BUDGET / size / (width * height));
    const [across, down] = ranges.map(([from, to], axis) => {
      // At least one value for each of the screen's pixels, as far as the budget goes.
      const perPixel = (to - from) / [width, height][axis];
      return span(from, to, this.lengths[axis], Math.max(Math.floor(perPixel / devicePixelRatio), perPixel / affordable));
    });
    const spans = [down, across];
    const isWhole = down.step * across.step === 1;
    const reduction = isWhole ? "sample" : this.#reduction;
    const region = reduction === "sample" ? samples(this.#source, spans, signal) : reduced(this.#source, spans, reduction, signal);
    const [data, colours] = await Promise.all([region, palette(colourMap, signal)]);
    [this.#shown, this.#colours] = [{ spans, data, reduction }, colours];
    this.#colour();
    const how = isWhole ? "" : `, ${reduction === "sample" ? "one" : reduction} of each ${down.step} × ${across.step}`;
    const note = this.#channels || this.#limits.length ? "" : ", no finite value";
    return { bytes: data.bytes, summary: `[${spans.map(({ start, stop }) => `${start}:${stop}`).join(", ")}]${how}${note}` };
  }

  /** Makes the picture of what was fetched. */
  #colour() {
    if (!this.#shown) return;
    const { values, shape: [rows, columns] } = this.#shown.data;
    const image = new ImageData(columns, rows);
    if (this.#channels) {
      const [channels, scale] = [this.#channels, 255 / (WHITE[this.#source.dtype] ?? 255)];
      image.data.fill(255);
      for (let at = 0; at < values.length; at++) {
        image.data[Math.floor(at / channels) * 4 + (at % channels)] = Number(values[at]) * scale;
      }
    } else {
      this.#limits = extremes(values).map((found, end, [low, high]) => {
        const shared = low < high ? Math.max(Math.log10(Math.abs(low) / (high - low)), 0) : 0;
        this.#inputs[end].placeholder = this.#inputs[end].title = String(rounded(found, Math.min(4 + shared, 17)));
        return this.#inputs[end].value ? this.#inputs[end].valueAsNumber : found;
      });
      this.#inputs[1].setCustomValidity(this.#limits[0] > this.#limits[1] ? "The maximum is below the minimum." : "");
      const [[low, high], colours, pixels] = [this.#limits, this.#colours, new Uint32Array(image.data.buffer)];
      for (let at = 0; at < values.length; at++) {
        const value = Number(values[at]);
        const place = low < high ? Math.min(Math.max(share(value, low, high) * 256, 0), 255) : 0;
        if (!Number.isNaN(value)) pixels[at] = colours[Math.floor(place)];
      }
    }
    Object.assign(this.#picture, { width: columns, height: rows }).getContext("2d")?.putImageData(image, 0, 0);
    this.plot.draw();
  }

  /** @type {import("./plot.js").Painter["paint"]} */
  paint(pen) {
    const { frame, ranges: [across, down] } = this.plot;
    labelColumns(pen, frame, across);
    labelRows(pen, frame, down);
    if (!this.#shown) return;
    const [rows, columns] = this.#shown.spans;
    const [wide, tall] = [frame.width / (across[1] - across[0]), frame.height / (down[1] - down[0])];
    pen.save();
    pen.rect(frame.left, frame.top, frame.width, frame.height);
    pen.clip();
    pen.imageSmoothingEnabled = Math.max(columns.step * wide, rows.step * tall) * devicePixelRatio < 1;
    pen.drawImage(
      this.#picture,
      frame.left + (columns.start - across[0]) * wide,
      frame.top + (rows.start - down[0]) * tall,
      this.#picture.width * columns.step * wide,
      this.#picture.height * rows.step * tall,
    );
    pen.restore();
    if (!this.#channels && this.#limits.length) this.#paintBar(pen);
  }

  /** @param {CanvasRenderingContext2D} pen */
  #paintBar(pen) {
    const [{ left, top, width, height }, [low, high]] = [this.plot.frame, this.#limits];
    const strip = new OffscreenCanvas(1, 256);
    const bytes = new Uint8ClampedArray(this.#colours.toReversed().buffer);
    strip.getContext("2d")?.putImageData(new ImageData(bytes, 1), 0, 0);
    pen.drawImage(strip, left + width + 16, top, 12, height);
    const { offset, marks } = valueTicks(low, high, height / 45);
    Object.assign(pen, { textAlign: "right", textBaseline: "bottom" }).fillText(offset, left + width + 80, top);
    Object.assign(pen, { textAlign: "left", textBaseline: "middle" });
    for (const [value, label] of marks) {
      const y = top + height * (1 - (low < high ? share(value, low, high) : 0));
      pen.fillRect(left + width + 28, Math.round(y), 4, 1);
      pen.fillText(label, left + width + 36, y, 52);
    }
  }

  /** @param {number[]} place */
  read([column, row]) {
    if (!this.#shown) return "";
    const { spans, reduction, data: { values, shape, dtype } } = this.#shown;
    const blocks = spans.map(({ start, step }, axis) => Math.floor(([row, column][axis] - start) / step));
    if (blocks.some((block, axis) => block < 0 || block >= shape[axis])) return "";
    const keys = spans.map(({ start, stop, step }, axis) => {
      const first = start + blocks[axis] * step;
      return reduction === "sample" ? first : `${first}:${Math.min(first + step, stop)}`;
    });
    const length = this.#channels || 1;
    const shownAs = this.#source.dtype === "bool" && reduction !== "mean" ? "bool" : dtype;
    const text = Array.from({ length }, (_, at) => element(values[(blocks[0] * shape[1] + blocks[1]) * length + at], shownAs));
    return `${reduction === "sample" ? "" : reduction}${key(this.#shown.data, keys)} = ${text.join(", ")}`;
  }
}
