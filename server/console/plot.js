// What line plots and heat maps share: a canvas that zooms and pans, and fetches what comes into view.

import { Latest, explain } from "./api.js";
import { make } from "./dom.js";
import { bytes, duration } from "./format.js";

/**
 * @typedef {import("./axes.js").Frame} Frame
 * @typedef {import("./axes.js").Ink} Ink
 * @typedef {object} Painter One kind of plot.
 * @property {number[]} lengths Of the axis across, and of the axis down if there is one.
 * @property {(width: number, height: number) => Frame} frame Where the data goes on a canvas of this size.
 * @property {(signal: AbortSignal) => Promise<{summary: string, bytes: number}>} load Fetches the view.
 * @property {(pen: CanvasRenderingContext2D, ink: Ink) => void} paint Draws what was last fetched.
 * @property {(indices: number[]) => string} read Describes the value at a place.
 */

/** Zooming ends where an element is this many pixels wide. */
const LARGEST_CELL = 64;

/** A gesture must rest for this many milliseconds before the server is asked. */
const SETTLE = 60;

/** @type {Record<string, number[]>} */
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [1, -1], ArrowDown: [1, 1] };

const HELP = "Scroll or press + and − to zoom. Drag, or move with the arrow keys. Double-click or press 0 to see all.";

/** @type {(value: number, low: number, high: number) => number} */
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Plot {
  /** @type {Frame} */
  frame = { left: 0, top: 0, width: 0, height: 0 };
  /** @type {number[][]} The indices in view along each axis, from and to. */
  ranges;
  /** @type {number[] | null} The pointer, as shares of the frame. */
  #cursor = null;
  #zoom = 1;
  #painter;
  #requests = new Latest();
  #timer = 0;
  #canvas = make("canvas", { tabIndex: 0, role: "application", ariaLabel: `Plot. ${HELP}` });
  #readout = make("span", { className: "readout mono", role: "status" });
  #summary = make("span", { className: "summary" });
  #stop = make("button", { className: "quiet", hidden: true }, "Stop");

  /**
   * @param {Painter} painter
   * @param {AbortSignal} closed Ends the plot's work.
   */
  constructor(painter, closed) {
    this.#painter = painter;
    this.ranges = painter.lengths.map((length) => [0, length]);
    /** @type {(text: string, label: string, factor: number) => HTMLElement} */
    const button = (text, label, factor) =>
      make("button", { ariaLabel: label, title: HELP, onclick: () => this.#zoomBy(factor, [0.5, 0.5]) }, text);
    const buttons = [button("−", "Zoom out", 0.5), button("+", "Zoom in", 2), button("All", "Show all", 0)];
    const zoom = make("div", { className: "choices" }, ...buttons);
    const gap = make("span", { className: "gap" });
    this.elements = [
      make("div", { className: "plot" }, this.#canvas),
      make("div", { className: "bar status" }, this.#readout, gap, this.#summary, this.#stop, zoom),
    ];
    this.#stop.onclick = () => {
      this.#requests.next();
      this.#finish("Stopped.", true);
    };
    this.#listen();
    const observer = new ResizeObserver(() => this.#resize());
    observer.observe(this.#canvas);
    addEventListener("theme", () => this.draw(), { signal: closed });
    closed.addEventListener("abort", () => {
      observer.disconnect();
      clearTimeout(this.#timer);
      this.#requests.next();
    });
  }

  /** Fetches the view, and cancels any request for an earlier one. */
  reload(delay = SETTLE) {
    const signal = this.#requests.next();
    clearTimeout(this.#timer);
    this.#canvas.ariaBusy = "true";
    this.#timer = setTimeout(async () => {
      const began = performance.now();
      const slow = setTimeout(() => {
        if (signal.aborted) return;
        [this.#summary.className, this.#summary.textContent, this.#stop.hidden] = ["summary", "Loading…", false];
      }, 200);
      try {
        const loaded = await this.#painter.load(signal);
        this.draw();
        if (!signal.aborted) this.#finish(`${loaded.summary} · ${bytes(loaded.bytes)} in ${duration(performance.now() - began)}`);
      } catch (error) {
        if (!signal.aborted) this.#finish(explain(error) ?? "", true);
      }
      clearTimeout(slow);
    }, delay);
  }

  draw() {
    const pen = this.#canvas.getContext("2d");
    if (!pen) return;
    const { left, top, width, height } = this.frame;
    const ink = { text: this.#colour("--faint"), rule: this.#colour("--rule"), accent: this.#colour("--accent") };
    pen.reset();
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${getComputedStyle(this.#canvas).fontFamily}`;
    pen.fillStyle = ink.text;
    this.#painter.paint(pen, ink);
    const cursor = this.#cursor;
    const index = (/** @type {number[]} */ [from, to], /** @type {number} */ share) =>
      Math.min(Math.floor(from + share * (to - from)), Math.ceil(to) - 1);
    const place = cursor && this.ranges.map((range, axis) => index(range, cursor[axis]));
    this.#readout.textContent = place ? this.#painter.read(place) : "";
    if (!cursor) return;
    Object.assign(pen, { fillStyle: ink.text, globalAlpha: 0.6 });
    pen.fillRect(left + cursor[0] * width, top, 1, height);
    if (this.ranges.length > 1) pen.fillRect(left, top + cursor[1] * height, width, 1);
  }

  /** @param {string} variable */
  #colour(variable) {
    // A variable's own value is `light-dark(…)`, which a canvas cannot resolve.
    this.#canvas.style.color = `var(${variable})`;
    return getComputedStyle(this.#canvas).color;
  }

  /**
   * Ends a request. After a failure, what is still drawn may not be what was asked for, and so is dimmed.
   * @param {string} text
   */
  #finish(text, failed = false) {
    [this.#canvas.ariaBusy, this.#canvas.className, this.#stop.hidden] = ["false", failed ? "stale" : "", true];
    Object.assign(this.#summary, { textContent: text, title: text }).classList.toggle("bad", failed);
  }

  #resize() {
    const { clientWidth, clientHeight } = this.#canvas;
    if (!clientWidth) return;
    const [first, before] = [!this.frame.width, this.frame];
    Object.assign(this.#canvas, { width: clientWidth * devicePixelRatio, height: clientHeight * devicePixelRatio });
    this.frame = this.#painter.frame(clientWidth, clientHeight);
    this.draw();
    // A smaller frame has all the detail that it needs. Else an error that takes room would be retried for ever.
    if (this.frame.width > before.width || this.frame.height > before.height) this.reload(first ? 0 : SETTLE);
  }

  /**
   * Zooms about a point. An axis whose elements are drawn larger than the other's waits for it to catch up.
   * @param {number} factor
   * @param {number[]} about As shares of the frame.
   */
  #zoomBy(factor, about) {
    const { lengths } = this.#painter;
    const pixels = [this.frame.width, this.frame.height];
    const perPixel = Math.max(...lengths.map((length, axis) => length / pixels[axis]));
    this.#zoom = clamp(this.#zoom * factor, 1, Math.max(perPixel * LARGEST_CELL, 1));
    this.#show(this.ranges.map(([from, to], axis) => {
      const size = (perPixel / this.#zoom) * pixels[axis];
      const shown = this.#zoom === 1 ? lengths[axis] : Math.min(size, lengths[axis]);
      return [from + about[axis] * (to - from - shown), shown];
    }));
  }

  /** @param {number[]} shares How far to move the view, as shares of the frame. */
  #pan(shares) {
    this.#show(this.ranges.map(([from, to], axis) => [from + shares[axis] * (to - from), to - from]));
  }

  /** @param {number[][]} windows The start and size along each axis. */
  #show(windows) {
    const before = String(this.ranges);
    this.ranges = windows.map(([start, size], axis) => {
      const from = clamp(start, 0, this.#painter.lengths[axis] - size);
      return [from, from + size];
    });
    this.draw();
    if (String(this.ranges) !== before) this.reload();
  }

  #listen() {
    const canvas = this.#canvas;
    const place = (/** @type {MouseEvent} */ { offsetX, offsetY }) => {
      const { left, top, width, height } = this.frame;
      return [(offsetX - left) / width, (offsetY - top) / height];
    };
    const isInside = (/** @type {number[]} */ shares) => shares.every((share) => share >= 0 && share <= 1);
    let held = [0, 0];
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      held = place(event);
    };
    canvas.onpointermove = (event) => {
      const now = place(event);
      this.#cursor = isInside(now) ? now : null;
      if (canvas.hasPointerCapture(event.pointerId)) this.#pan(now.map((share, axis) => held[axis] - share));
      else this.draw();
      held = now;
    };
    canvas.onpointerleave = canvas.onblur = () => {
      this.#cursor = null;
      this.draw();
    };
    canvas.ondblclick = () => this.#zoomBy(0, [0, 0]);
    canvas.addEventListener("wheel", (event) => {
      if (!isInside(place(event))) return;
      event.preventDefault();
      this.#zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 8 : 200)), place(event));
    }, { passive: false });
    canvas.onkeydown = (event) => {
      if (!event.ctrlKey && !event.metaKey && !event.altKey && this.#press(event.key)) event.preventDefault();
    };
  }

  /**
   * Acts on a key, and says whether it meant anything.
   * @param {string} key
   */
  #press(key) {
    const factor = { "+": 2, "=": 2, "-": 0.5, 0: 0 }[key];
    const [axis, direction] = ARROWS[key] ?? [Infinity];
    if (factor === undefined && axis >= this.ranges.length) return false;
    const cursor = (this.#cursor ??= [0.5, 0.5]);
    if (factor !== undefined) {
      this.#zoomBy(factor, cursor);
      return true;
    }
    const [from, to] = this.ranges[axis];
    const wanted = cursor[axis] + direction * Math.max(1 / 40, 1 / (to - from));
    cursor[axis] = clamp(wanted, 0, 1);
    this.#pan([0, 1].map((other) => (other === axis ? wanted - cursor[axis] : 0)));
    return true;
  }
}
