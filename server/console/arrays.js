// The list of stored and mounted arrays, and uploads.

import { Latest, Refusal, explain, get, put } from "./api.js";
import { askToReplace } from "./dialogs.js";
import { entry, fill, make, part } from "./dom.js";
import { describe } from "./format.js";

/** @typedef {import("./api.js").Metadata} Metadata */
/** @typedef {{mount: string, detail: string}} UnavailableMount */
/** @typedef {{name: string, detail: string}} Unreadable */

const PAGE_SIZE = "100";
const KNOWN_ENDINGS = /\.(np[yz]|arrows?|feather|json)$/i;

export class Arrays {
  #list = part("arrays", HTMLElement);
  #prefix = part("prefix", HTMLInputElement);
  #uploads = part("uploads", HTMLElement);
  #requests = new Latest();
  /** @type {Set<string>} The mounts that the list names as unavailable. */
  #unavailable = new Set();
  #open;

  /**
   * @param {(array: Metadata) => void} open
   * @param {() => void} reveal Brings the list into view.
   */
  constructor(open, reveal) {
    this.#open = open;
    this.#prefix.oninput = () => this.refresh();
    const files = part("files", HTMLInputElement);
    part("choose", HTMLElement).onclick = () => files.click();
    files.onchange = () => {
      this.#upload([...(files.files ?? [])]);
      files.value = "";
    };
    const hover = (/** @type {boolean} */ is) => document.body.classList.toggle("dropping", is);
    document.ondragleave = (event) => hover(event.relatedTarget !== null && document.body.matches(".dropping"));
    document.ondragover = document.ondrop = (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      if (hover(event.type === "dragover")) return;
      reveal();
      this.#upload([...event.dataTransfer.files]);
    };
  }

  /** Lists the first page, or adds a later one. Says whether the server proved to have no such arrays. */
  async refresh(pageToken = "") {
    const query = new URLSearchParams({ prefix: this.#prefix.value, page_size: PAGE_SIZE, page_token: pageToken });
    const note = (/** @type {string} */ text, className = "faint") => make("li", {}, make("p", { className }, text));
    try {
      /** @type {{arrays: Metadata[], next_page_token: string | null, unavailable_mounts?: UnavailableMount[], unreadable?: Unreadable[]}} */
      const { arrays, next_page_token: next, unavailable_mounts: unavailable = [], unreadable = [] } = await get(`v1/arrays?${query}`, this.#requests.next());
      const items = arrays.map((array) => entry(array.name, [describe(array)], () => this.#open(array)));
      items.push(...unreadable.map(({ name, detail }) => note(`“${name}” cannot be read: ${detail}`)));
      if (!pageToken) this.#unavailable.clear();
      for (const { mount, detail } of unavailable) {
        if (!this.#unavailable.has(mount)) items.unshift(note(`The mount “${mount}” is unavailable: ${detail}`, "bad"));
        this.#unavailable.add(mount);
      }
      if (next) items.push(entry("More…", [], () => this.refresh(next)));
      if (pageToken) {
        this.#list.lastChild?.replaceWith(...items);
        items.map((item) => item.querySelector("button")).find(Boolean)?.focus();
      } else {
        const none = this.#prefix.value ? "No name starts so." : "Nothing is stored yet. Drop an npy, Arrow or JSON file here.";
        fill(this.#list, ...(items.length ? items : [note(none)]));
      }
      return items.length === 0;
    } catch (error) {
      const reason = explain(error);
      if (reason) fill(this.#list, note(reason, "bad"));
      return false;
    }
  }

  /** @param {File[]} files */
  async #upload(files) {
    this.#uploads.querySelectorAll(".bad").forEach((old) => old.remove());
    for (const file of files) {
      const bar = make("progress");
      const line = this.#uploads.appendChild(make("label", {}, make("bdi", {}, file.name), bar));
      const name = file.name.replace(/(?<=[^.])\.[^.]*$/, "");
      const send = (/** @type {boolean} */ replace) => put(name, file, { replace, progress: (share) => (bar.value = share) });
      try {
        const stored = await send(false).catch(async (error) => {
          if (!(error instanceof Refusal && error.code === "conflict")) throw error;
          return (await askToReplace(name)) ? send(true) : null;
        });
        line.remove();
        if (stored) this.#open(stored);
      } catch (error) {
        const isForeign = error instanceof Refusal && error.code === "invalid_argument" && !KNOWN_ENDINGS.test(file.name);
        const reason = isForeign ? `this is no npy, Arrow, Feather or JSON tensor (${explain(error)})` : explain(error);
        const note = make("p", { className: "bad" }, make("bdi", {}, file.name), `: ${reason} `);
        note.append(make("button", { className: "link", onclick: () => note.remove() }, "Dismiss"));
        line.replaceWith(note);
      }
      this.refresh();
    }
  }
}
