// Stores a signal over REST, computes on it and reads the result, all as Arrow. Only `process` is Node's own.

import { tableFromArrays, tableFromIPC, tableToIPC } from "apache-arrow";

const server = process.env.ARRAYD_URL ?? "http://127.0.0.1:7117";
const token = process.env.ARRAYD_TOKEN;

/**
 * @param {string} method
 * @param {string} path
 * @param {BodyInit} body
 */
async function call(method, path, body) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(new URL(path, server), { method, headers, body });
  if (!reply.ok) throw new Error((await reply.json()).detail);
  return reply;
}

const signal = Float32Array.from({ length: 12 }, (_, index) => index ** 2);
await call("PUT", "/v1/arrays/examples/signal", tableToIPC(tableFromArrays({ signal })));

// Names and other text go in `inputs`, so that they need no quoting.
const request = { expr: "diff(load(name).reshape(3, 4))", inputs: { name: "examples/signal" } };
// With `flat`, the column holds single elements in C order, and becomes one typed array.
const reply = await call("POST", "/v1/run?format=arrow&flat", JSON.stringify(request));
const table = tableFromIPC(await reply.arrayBuffer());
const shape = JSON.parse(table.schema.fields[0].metadata.get("arrayd:shape"));
console.log(shape, table.getChild("result").toArray().join(" "));
