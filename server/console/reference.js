// Shows the server's OpenAPI document as a reference.

import { explain, get } from "./api.js";
import { fill, make, part, prose, table } from "./dom.js";

/**
 * @typedef {{$ref?: string, type?: string | string[], format?: string, enum?: string[], oneOf?: Schema[],
 *   items?: Schema, properties?: Record<string, Schema>, required?: string[], description?: string,
 *   examples?: unknown[]}} Schema
 * @typedef {{description?: string, content?: Record<string, {schema?: Schema}>,
 *   headers?: Record<string, {description?: string}>}} Body
 * @typedef {{name: string, in: string, required: boolean, description?: string, schema: Schema}} Parameter
 * @typedef {{tags: string[], summary: string, description?: string, parameters?: Parameter[], requestBody?: Body,
 *   responses: Record<string, Body>}} Operation
 * @typedef {{info: {title: string, version: string, description: string}, tags: {name: string, description: string}[],
 *   paths: Record<string, Record<string, Operation>>, components: {schemas: Record<string, Schema>}}} Api
 * @typedef {import("./dom.js").Child} Child
 */

const text = (words = "") => make("p", {}, ...prose(words));
const code = (/** @type {string} */ name) => make("code", {}, name);

export async function showReference() {
  const page = part("reference", HTMLElement);
  if (page.querySelector("details")) return;
  try {
    fill(page, ...sections(await get("openapi.json")));
  } catch (error) {
    fill(page, make("p", { className: "bad" }, explain(error)));
  }
}

/** @param {Api} api */
function sections(api) {
  const { info, tags, paths, components } = api;
  // A plain link would not carry the token.
  const file = { href: URL.createObjectURL(new Blob([JSON.stringify(api)])), download: "openapi.json" };
  const operations = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ path, method, operation })));
  return [
    make("h2", {}, `${info.title} ${info.version}: the REST API`),
    make("p", { className: "faint" }, `${info.description} For tools, this is `, make("a", file, "openapi.json"), "."),
    ...tags.flatMap(({ name, description }) => [
      make("h3", {}, name),
      make("p", { className: "faint" }, description),
      ...operations.filter(({ operation }) => operation.tags.includes(name)).map(route),
    ]),
    make("h3", {}, "Schemas"),
    ...Object.entries(components.schemas).map(([name, schema]) => definition(name, schema)),
  ];
}

/**
 * @param {Child[]} summary
 * @param {Child[]} content
 */
function card(summary, content, id = "") {
  return make("details", { className: "card", id }, make("summary", {}, ...summary), make("div", {}, ...content));
}

/** @param {{path: string, method: string, operation: Operation}} entry */
function route({ path, method, operation: { summary, description, parameters = [], requestBody, responses } }) {
  const rows = parameters.map((parameter) => [
    code(parameter.name),
    make("span", {}, `${parameter.in}: `, ...type(parameter.schema), parameter.required && ", required"),
    text(parameter.description),
  ]);
  return card(
    [make("code", { className: "method" }, method.toUpperCase()), code(path), make("span", { className: "faint" }, ...prose(summary))],
    [
      text(description),
      ...(rows.length ? [make("h4", {}, "Parameters"), table(rows)] : []),
      ...(requestBody ? body("Body", requestBody) : []),
      ...Object.entries(responses).flatMap(([status, reply]) => body(`Reply ${status}`, reply)),
    ],
  );
}

/**
 * @param {string} title
 * @param {Body} body
 */
function body(title, { description, content = {}, headers = {} }) {
  const kinds = Object.entries(content).map(([media, { schema = {} }]) => [make("span", {}, ...type(schema)), code(media)]);
  const fields = Object.entries(headers).map(([name, header]) => [code(name), text(header.description)]);
  return [make("h4", {}, title), text(description), table([...kinds, ...fields])];
}

/**
 * @param {string} name
 * @param {Schema} schema
 */
function definition(name, schema) {
  const { description, properties = {}, required = [], examples = [] } = schema;
  const rows = Object.entries(properties).map(([field, inner]) => [
    code(field),
    make("span", {}, ...type(inner), !required.includes(field) && ", optional"),
    text(inner.description ?? inner.oneOf?.find((option) => option.description)?.description),
  ]);
  const content = rows.length ? table(rows) : make("p", {}, ...type(schema));
  const samples = examples.map((example) => make("pre", {}, JSON.stringify(example)));
  return card([code(name), make("span", { className: "faint" }, ...prose(description ?? ""))], [content, ...samples], `schema-${name}`);
}

/**
 * @param {Schema} schema
 * @returns {Child[]}
 */
function type(schema) {
  if (schema.$ref) {
    const name = schema.$ref.replace(/.*\//, "");
    const open = () => Object.assign(part(`schema-${name}`, HTMLDetailsElement), { open: true }).querySelector("summary")?.focus();
    return [make("button", { className: "link", onclick: open }, name)];
  }
  if (schema.oneOf) return schema.oneOf.flatMap((option, index) => [index > 0 && " or ", ...type(option)]);
  if (schema.enum) return [schema.enum.join(" | ")];
  const names = [schema.format === "binary" ? "bytes" : (schema.type ?? "any JSON")].flat();
  return names.flatMap((name, index) => [index > 0 && " or ", ...(name === "array" ? ["list of ", ...type(schema.items ?? {})] : [name])]);
}
