// Questions and notices that hold the page until they are answered.

import { make } from "./dom.js";

/**
 * Shows a dialog, and says whether its main button closed it.
 * @param {string} title
 * @param {Node[]} content
 * @param {string[]} buttons The main one first.
 * @returns {Promise<boolean>}
 */
function show(title, content, buttons) {
  const button = (/** @type {string} */ value, /** @type {number} */ index) =>
    make("button", { value, className: index ? "" : "primary", formNoValidate: index > 0 }, value);
  const bar = make("div", { className: "bar" }, ...buttons.map(button));
  const form = make("form", { method: "dialog" }, make("h2", {}, title), ...content, bar);
  const dialog = document.body.appendChild(make("dialog", { ariaLabel: title }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === buttons[0]);
    };
  });
}

/** @param {boolean} refused Whether the server has just refused one. */
export async function askToken(refused) {
  // Nothing else can go in a header.
  const input = make("input", {
    type: "password", autocomplete: "off", ariaLabel: "Token", required: true, pattern: "\\s*[!-~]+\\s*",
  });
  const note = refused
    ? make("p", { className: "bad" }, "The server does not know that token.")
    : make("p", { className: "faint" }, "It is kept in this tab only, until the tab is closed.");
  return (await show("This server needs a token", [note, input], ["Continue", "Cancel"])) ? input.value.trim() : null;
}

/** @param {string} name */
export function askToReplace(name) {
  const question = make("p", {}, "An array called ", make("code", {}, name), " is stored already.");
  return show("Replace it?", [question], ["Replace", "Cancel"]);
}

/**
 * Copies text, and shows it selected, since a page that is not on HTTPS or localhost has no clipboard.
 * @param {string} title
 * @param {string} text
 */
export function copy(title, text) {
  const rows = Math.min(text.split("\n").length + 2, 16);
  const area = make("textarea", { value: text, readOnly: true, rows, ariaLabel: title, spellcheck: false });
  const note = make("p", { className: "faint", role: "status" }, "Press Ctrl+C or ⌘+C to copy.");
  show(title, [area, note], ["Close"]);
  area.select();
  navigator.clipboard?.writeText(text).then(
    () => (note.textContent = "Copied to the clipboard."),
    () => {},
  );
}
