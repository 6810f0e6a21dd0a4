// Joins the parts of the page.

import { Latest, changeToken, get, token } from "./api.js";
import { Arrays } from "./arrays.js";
import { showOps } from "./catalogue.js";
import { copy } from "./dialogs.js";
import { choices, entry, fill, part, prose } from "./dom.js";
import { clearError, program, showError, startEditor, write } from "./editor.js";
import { EXAMPLES } from "./examples.js";
import { showReference } from "./reference.js";
import { clearResult, showResult } from "./result.js";
import { curl, python, pythonQuoted } from "./snippets.js";

/** @typedef {import("./api.js").Metadata} Metadata */

const PANELS = ["Arrays", "Ops", "Examples"];

const element = (/** @type {string} */ id) => part(id, HTMLElement);
const runs = new Latest();
/** The last program whose result was too large to print, and the number of its outputs. */
let large = { expr: "", outputs: 0 };
/** The last array that was opened. */
let opened = "";

const loading = (/** @type {string} */ name) => `load(${pythonQuoted(name)})`;

async function run() {
  const [request, signal] = [program(), runs.next()];
  const slow = setTimeout(() => (element("stop").hidden = signal.aborted), 200);
  element("result").ariaBusy = "true";
  try {
    const array = request.expr === loading(opened) ? await get(`v1/metadata/${encodeURIComponent(opened)}`, signal) : undefined;
    const { outputs, omitted, saved } = await showResult(request, { array, open }, signal);
    clearError();
    large = { expr: request.expr, outputs: omitted ? outputs.length + omitted.length : 0 };
    if (saved.length) arrays.refresh();
  } catch (error) {
    if (!signal.aborted) {
      clearResult();
      showError(error, request.expr);
    }
  }
  clearTimeout(slow);
  if (!signal.aborted) stop();
}

function stop() {
  runs.next();
  element("stop").hidden = true;
  element("result").ariaBusy = "false";
}

/** @param {string} text */
function runText(text) {
  write(text);
  run();
}

/** @param {Metadata} array */
function open(array) {
  opened = array.name;
  runText(loading(opened));
}

/** @param {string} name */
function showPanel(name) {
  const choose = (/** @type {number} */ chosen) => {
    PANELS.forEach((panel, index) => (element(`${panel.toLowerCase()}-panel`).hidden = index !== chosen));
    if (PANELS[chosen] === "Ops") showOps(runText);
  };
  const buttons = choices("Panel", PANELS, choose, PANELS.indexOf(name));
  buttons.firstChild?.addEventListener("click", () => arrays.refresh());
  fill(element("panels"), buttons);
}

function showPage() {
  const isApi = location.hash === "#api";
  [element("console").hidden, element("reference").hidden] = [isApi, !isApi];
  [element("to-console").ariaCurrent, element("to-api").ariaCurrent] = [String(!isApi), String(isApi)];
  if (isApi) showReference();
}

function startTheme() {
  const [system, { dataset }] = [matchMedia("(prefers-color-scheme: dark)"), document.documentElement];
  const apply = () => {
    dataset.theme = localStorage.getItem("theme") ?? (system.matches ? "dark" : "light");
    dispatchEvent(new Event("theme"));
  };
  element("theme").onclick = () => {
    localStorage.setItem("theme", dataset.theme === "dark" ? "light" : "dark");
    apply();
  };
  system.onchange = apply;
  apply();
}

const arrays = new Arrays(open, () => {
  location.hash = "";
  showPanel("Arrays");
});
const offerToken = () => (element("token").hidden = false);
addEventListener("token", offerToken);
if (token()) offerToken();
element("token").onclick = async () => (await changeToken()) && arrays.refresh();
element("run").onclick = run;
element("stop").onclick = stop;
element("as-curl").onclick = () => copy("curl", curl(program(), program().expr === large.expr ? large.outputs : 0));
element("as-python").onclick = () => copy("Python", python(program()));
fill(element("examples"), ...EXAMPLES.map(([title, about, text]) => entry(title, prose(about), () => runText(text))));
onhashchange = showPage;
startTheme();
startEditor(run);
showPanel("Arrays");
showPage();
// An empty server has nothing to browse, so it starts on the examples.
if ((await arrays.refresh()) && !element("arrays-panel").hidden && !element("uploads").firstChild) showPanel("Examples");
