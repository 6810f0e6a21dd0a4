// The program's text, and errors that point into it.

import { Refusal, explain } from "./api.js";
import { fill, make, part } from "./dom.js";

const area = part("program", HTMLTextAreaElement);
const device = part("device", HTMLSelectElement);
const alert = part("error", HTMLElement);

/** @returns {import("./api.js").Program} */
export function program() {
  return device.value === "auto" ? { expr: area.value } : { expr: area.value, device: device.value };
}

/**
 * Replaces the text. Setting `value` would leave no way to undo that.
 * @param {string} text
 */
export function write(text) {
  const focused = document.activeElement;
  area.focus({ preventScroll: true });
  area.select();
  if (!document.execCommand("insertText", false, text)) area.value = text;
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  changed();
}

/** @param {() => void} run */
export function startEditor(run) {
  area.value = sessionStorage.getItem("program") ?? "";
  area.oninput = changed;
  area.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      run();
    }
  };
  changed();
}

function changed() {
  area.rows = Math.max(area.value.split("\n").length, 2);
  sessionStorage.setItem("program", area.value);
}

export function clearError() {
  fill(alert);
}

/**
 * Shows a failure. If it has a place in `text`, that is marked, and the caret goes there.
 * @param {unknown} error
 * @param {string} text
 */
export function showError(error, text) {
  const refusal = error instanceof Refusal ? error : null;
  fill(alert, make("p", {}, refusal && make("b", { className: "bad" }, `${refusal.code} `), explain(error)));
  if (!refusal?.line || !refusal.column) return;
  const lines = text.split("\n");
  // Columns count characters, and JavaScript's offsets count halves of some.
  const characters = [...(lines[refusal.line - 1] ?? "")];
  const [before, rest] = [characters.slice(0, refusal.column - 1).join(""), characters.slice(refusal.column - 1).join("")];
  const word = rest.match(/^[\p{L}\p{N}_]+|^./u)?.[0] ?? "";
  const number = make("span", { className: "faint" }, `${refusal.line} │ `);
  alert.append(make("pre", {}, number, before.slice(-200), make("mark", {}, word || " "), rest.slice(word.length, 200)));
  if (area.value !== text) return;
  const start = lines.slice(0, refusal.line - 1).reduce((sum, line) => sum + line.length + 1, before.length);
  area.focus();
  area.setSelectionRange(start, start + word.length);
}
