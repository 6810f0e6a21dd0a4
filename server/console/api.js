// Calls the server's public routes, with a token once one is needed.

import { askToken } from "./dialogs.js";

/**
 * @typedef {{name: string, dtype: string, shape: number[], data?: any}} Output
 * @typedef {Output & {version: number | bigint, durable: boolean, ttl: number | null,
 *   dims?: (string | null)[] | null, chunks?: number[], attrs?: Record<string, unknown> | null}} Metadata
 * @typedef {{expr: string, device?: string}} Program
 * @typedef {{values: ArrayLike<number | bigint>, dtype: string, shape: number[], bytes: number}} Tensor
 */

/** The server said no, or could not be asked. */
export class Refusal extends Error {
  /** @param {{code: string, detail: string, line?: number, column?: number}} problem */
  constructor({ code, detail, line, column }) {
    super(detail);
    this.code = code;
    this.line = line;
    this.column = column;
  }
}

/** Keeps one request of a kind alive: starting the next cancels the one before. */
export class Latest {
  #current = new AbortController();

  next() {
    this.#current.abort();
    this.#current = new AbortController();
    return this.#current.signal;
  }
}

/** @type {Record<string, new (bytes: ArrayBuffer) => ArrayLike<number | bigint>>} */
const ARRAYS = {
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
  float32: Float32Array, float64: Float64Array,
};

/** @type {Promise<boolean> | null} */
let asking = null;

export const token = () => sessionStorage.getItem("token");

/** Asks for a token, and says whether one was given. Requests that need it at the same time share the question. */
export function changeToken(refused = false) {
  asking ??= askToken(refused).then((given) => {
    asking = null;
    if (given) sessionStorage.setItem("token", given);
    dispatchEvent(new Event("token"));
    return Boolean(given);
  });
  return asking;
}

/**
 * Sends a request, again with a new token for as long as the user has one to try.
 * @param {(headers: Record<string, string>) => Promise<Response>} send
 * @returns {Promise<Response>}
 */
async function authorised(send) {
  const sent = token();
  const reply = await send(sent ? { Authorization: `Bearer ${sent}` } : {}).catch((error) => {
    // This is all that a browser tells of a failed connection.
    throw error instanceof TypeError ? new Refusal({ code: "unreachable", detail: `The server at ${location.host} does not answer.` }) : error;
  });
  if (reply.ok) return reply;
  if (reply.status === 401 && (token() !== sent || (await changeToken(sent !== null)))) return authorised(send);
  // A proxy's error is not JSON.
  const unknown = { code: `HTTP ${reply.status}`, detail: reply.statusText };
  throw new Refusal(await reply.json().catch(() => unknown));
}

/**
 * @param {string} path
 * @param {Program} program
 * @param {AbortSignal} signal
 */
export function post(path, program, signal) {
  return authorised((headers) => fetch(path, { method: "POST", headers, body: JSON.stringify(program), signal }));
}

/**
 * @param {string} path
 * @param {AbortSignal | null} signal
 */
export async function get(path, signal = null) {
  return json(await authorised((headers) => fetch(path, { headers, signal })));
}

/**
 * A reply's JSON, in which an integer that no number can hold is a bigint.
 * @param {Response} reply
 * @returns {Promise<any>}
 */
export async function json(reply) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const exact = (_, value, { source = "" } = {}) =>
    /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? BigInt(source) : value;
  return JSON.parse(await reply.text(), exact);
}

/**
 * The one output of a program, whose dtype JavaScript must have an array for.
 * @param {Program} program
 * @param {AbortSignal} signal
 * @returns {Promise<Tensor>}
 */
export async function tensor(program, signal) {
  const reply = await post("v1/run?format=raw", program, signal);
  const bytes = await reply.arrayBuffer();
  const dtype = reply.headers.get("Arrayd-Dtype") ?? "";
  const shape = JSON.parse(reply.headers.get("Arrayd-Shape") ?? "");
  return { values: new ARRAYS[dtype](bytes), dtype, shape, bytes: bytes.byteLength };
}

/**
 * Stores a file. This is not `fetch`, which cannot report an upload's progress.
 * @param {string} name
 * @param {File} file
 * @param {{replace: boolean, progress: (share: number) => void}} options
 * @returns {Promise<Metadata>}
 */
export async function put(name, file, { replace, progress }) {
  /** @type {(headers: Record<string, string>) => Promise<Response>} */
  const send = (headers) =>
    new Promise((resolve, reject) => {
      const request = new XMLHttpRequest();
      request.open("PUT", `v1/arrays/${encodeURIComponent(name)}${replace ? "" : "?if_version=0"}`);
      for (const [header, value] of Object.entries(headers)) request.setRequestHeader(header, value);
      request.upload.onprogress = (event) => progress(event.loaded / event.total);
      request.onload = () => resolve(new Response(request.response, { status: request.status }));
      request.onerror = () => reject(new TypeError("the upload broke off"));
      request.send(file);
    });
  return json(await authorised(send));
}

/**
 * What to tell the user of a failure, or null if the request was only cancelled.
 * @param {unknown} error
 */
export function explain(error) {
  if (error instanceof DOMException && error.name === "AbortError") return null;
  return error instanceof Refusal ? error.message : String(error);
}
