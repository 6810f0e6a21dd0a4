// Builds elements. Text only ever becomes a text node, never markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties = {}, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), ...children);
}

/**
 * Replaces an element's children.
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => child || []));
  return parent;
}

/**
 * An element of the page, which must be of this class.
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function part(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new TypeError(`the page has no ${kind.name} called ${id}`);
  return element;
}

/**
 * Text in which backticks mark code.
 * @param {string} text
 */
export function prose(text) {
  return text.split("`").map((piece, index) => (index % 2 ? make("code", {}, piece) : piece));
}

/**
 * An item of a list in the side panel.
 * @param {Child} title
 * @param {Child[]} detail
 * @param {() => void} onclick
 */
export function entry(title, detail, onclick) {
  return make("li", {}, make("button", { onclick }, make("bdi", {}, title), make("small", {}, ...detail)));
}

/**
 * @param {Child[][]} rows
 * @param {string[]} headings
 */
export function table(rows, headings = []) {
  const head = headings.length > 0 && make("tr", {}, ...headings.map((text) => make("th", {}, text)));
  return make("table", {}, head, ...rows.map((row) => make("tr", {}, ...row.map((cell) => make("td", {}, cell)))));
}

/**
 * A row of buttons, one of which is pressed. The `first` is chosen at once.
 * @param {string} label
 * @param {string[]} names
 * @param {(index: number) => void} choose
 */
export function choices(label, names, choose, first = 0) {
  const press = (/** @type {number} */ index) => {
    buttons.forEach((button, other) => (button.ariaPressed = String(other === index)));
    choose(index);
  };
  const buttons = names.map((name, index) => make("button", { onclick: () => press(index) }, name));
  press(first);
  return make("div", { className: "choices", role: "group", ariaLabel: label }, ...buttons);
}

/**
 * A labelled list to choose from.
 * @param {string} label
 * @param {string[]} names
 * @param {(name: string, index: number) => void} choose
 */
export function menu(label, names, choose, chosen = names[0]) {
  const options = names.map((name) => make("option", { selected: name === chosen }, name));
  const select = make("select", { ariaLabel: label }, ...options);
  select.onchange = () => choose(select.value, select.selectedIndex);
  return make("label", {}, label, select);
}
