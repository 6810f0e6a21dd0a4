// Runs a program, and shows its outputs, its plan and what it saved.

import { Latest, explain, json, post } from "./api.js";
import { choices, fill, make, part, table } from "./dom.js";
import { describe, duration } from "./format.js";
import { showOutput } from "./output.js";

/**
 * @typedef {import("./api.js").Metadata} Metadata
 * @typedef {import("./api.js").Output} Output
 * @typedef {import("./api.js").Program} Program
 */

/** A larger output is only described at first, and its plots then fetch what they show. */
const TABLE_ELEMENTS = 4096;

/** Buttons for more outputs than this would crowd out the plot. */
const MOST_OUTPUTS = 32;

const card = part("result", HTMLElement);
const results = new Latest();

/**
 * Replaces the result, unless the program fails. Gives what it gave and saved.
 * @param {Program} program
 * @param {{array?: Metadata, open: (array: Metadata) => void}} context The array that it merely loads, if so.
 * @param {AbortSignal} signal
 * @returns {Promise<{outputs: Output[], omitted?: Output[], saved: Metadata[]}>}
 */
export async function showResult(program, { array, open }, signal) {
  const began = performance.now();
  const reply = await post(`v1/run?max_elements=${TABLE_ELEMENTS}`, program, signal);
  /** @type {{outputs: Output[], omitted?: Output[], saved: Metadata[]}} */
  const result = await json(reply);
  const { saved, omitted = [] } = result;
  const isPlanned = omitted.length > 0 && result.outputs.length + saved.length === 0;
  const done = `${isPlanned ? "planned for" : "ran on"} the ${reply.headers.get("Arrayd-Device")?.toUpperCase()}`;
  const timing = `${done} in ${duration(performance.now() - began)}`;
  const outputs = [...result.outputs, ...omitted].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));

  const [closed, current] = [results.next(), new Latest()];
  closed.addEventListener("abort", () => current.next());
  const [heading, body] = [make("span", { className: "faint" }), make("div", { className: "view" })];
  const show = (/** @type {number} */ index) => {
    const origin = { program: saved.length ? null : program, dims: array?.dims ?? [] };
    heading.textContent = describe(outputs[index]);
    fill(body, showOutput(outputs[index], origin, current.next()));
  };
  const names = outputs.slice(0, MOST_OUTPUTS).map(({ name }) => name);
  const title = names.length > 1 ? choices("Output", names, show) : make("h2", {}, make("bdi", {}, array?.name ?? "result"));
  if (names.length === 1) show(0);
  if (names.length === 0) fill(body, make("p", { className: "welcome" }, "The program ran, and has no output."));
  const more = outputs.length > names.length && `and ${outputs.length - names.length} more`;
  const links = saved.map((stored) => make("button", { className: "link", onclick: () => open(stored) }, stored.name));
  fill(
    card,
    make("div", { className: "bar" }, title, more, heading, make("span", { className: "gap" }), make("span", { className: "faint" }, timing)),
    links.length > 0 && make("div", { className: "bar" }, "Saved", ...links),
    body,
    array && metadata(array),
    plan(program, closed),
  );
  return result;
}

/** Empties the result, so that an old one is not taken for that of a program which failed. */
export function clearResult() {
  results.next();
  fill(card, make("p", { className: "welcome" }, "No result."));
}

/** @param {Metadata} array */
function metadata({ version, durable, ttl, dims, chunks, attrs }) {
  const text = (/** @type {unknown} */ value) =>
    typeof value === "object" ? JSON.stringify(value, (_, item) => (typeof item === "bigint" ? `${item}` : item)) : `${value}`;
  const own = Object.entries({ version, durable, ttl, dims, chunks }).filter(([, value]) => value != null);
  const rows = [...own, ...Object.entries(attrs ?? {})].map(([name, value]) => [name, text(value)]);
  return make("details", {}, make("summary", {}, "Metadata"), make("div", {}, table(rows)));
}

/**
 * The plan, which is fetched when it is first opened.
 * @param {Program} program
 * @param {AbortSignal} signal
 */
function plan(program, signal) {
  const body = make("div");
  const load = async () => {
    /** @type {{step: string | null, plan: (Output & {id: number, primitive: string, detail: string, inputs: number[]})[]}} */
    const { step, plan } = await json(await post("v1/plan", program, signal));
    const rows = plan.slice(0, 500).map((stage) =>
      [`${stage.id}`, stage.primitive, stage.detail, stage.inputs.join(", "), describe(stage)]);
    fill(
      body,
      rows.length > 0 && table(rows, ["Stage", "Primitive", "Does", "Reads", "Gives"]),
      plan.length > rows.length && make("p", {}, `And ${plan.length - rows.length} more.`),
      step !== null && make("p", {}, "The plan stops at ", make("code", {}, step), ", where the data decides a shape."),
    );
  };
  const details = make("details", {}, make("summary", {}, "Plan"), body);
  details.addEventListener("toggle", () => load().catch((error) => fill(body, explain(error))), { once: true });
  return details;
}
