// A request as a curl command or a Python script. Neither holds the token, which they read from the environment.

import { token } from "./api.js";

const address = () => new URL(".", location.href).href.replace(/\/$/, "");

/** @param {string} text */
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * Text as a string of Python, or of a program. JSON's escapes are Python's too.
 * @param {string} text
 */
export const pythonQuoted = (text) => JSON.stringify(text);

/**
 * @param {import("./api.js").Program} program
 * @param {number} saved The number of outputs, if they are better saved than printed.
 */
export function curl(program, saved) {
  const note = saved > 1 ? `# The file holds ${saved} arrays, one after another: open it, and call numpy.load once for each.\n` : "";
  return note + [
    `curl --fail-with-body ${shellQuoted(`${address()}/v1/run${saved ? "?format=npy" : ""}`)}${saved ? " -o result.npy" : ""}`,
    ...(token() ? ['-H "Authorization: Bearer $ARRAYD_TOKEN"'] : []),
    `-d ${shellQuoted(JSON.stringify(program))}`,
  ].join(" \\\n  ");
}

/** @param {import("./api.js").Program} program */
export function python({ expr, device }) {
  // Escapes are needed only for what could end a triple-quoted string, or be changed within one.
  const isPlain = !/\\|'''|'$|[^\P{C}\n]/u.test(expr);
  const text = isPlain ? `'''${expr.includes("\n") ? "\n" : ""}${expr}'''` : pythonQuoted(expr);
  const options = device ? `, device=${pythonQuoted(device)}` : "";
  const connect = `xp = arrayd.connect(${pythonQuoted(address())}${options})${token() ? "  # reads ARRAYD_TOKEN" : ""}`;
  return `import arrayd\n\n${connect}\nresult = xp.eval(${text})\nprint(result)\n`;
}
