// The form: its fields, defaults and limits follow the model, and it reads as a request.

import { byId, make, setText, styled } from "./dom.js";
import { examplesFor } from "./examples.js";
import { adaptReferences, startReferences } from "./references.js";
import { shapesFor } from "./shapes.js";
import { facts, mainFacts } from "./words.js";

const MAX_SEED = 2n ** 64n - 1n;
const form = byId("composer", HTMLFormElement);
const settings = byId("settings", HTMLDetailsElement);
const fields = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("[name]")]);

/** @param {string} name */
const field = (name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));

/** An empty field is left out, for the server to fill in. */
export function readRequest() {
  const entries = fields.filter((input) => !input.disabled && input.value.trim()).map((input) => {
    if (input.type === "number") return [input.name, input.valueAsNumber];
    // A seed stays a string, since a number holds only 53 bits.
    return [input.name, input.name === "seed" ? input.value.trim() : input.value];
  });
  return /** @type {RequestFields} */ (Object.fromEntries(entries));
}

/** @param {RequestFields} values */
export function fill(values) {
  for (const input of fields) {
    const value = values[/** @type {keyof RequestFields} */ (input.name)];
    if (value !== undefined) input.value = String(value);
  }
  form.dispatchEvent(new Event("input"));
}

function reflect() {
  const request = readRequest();
  const seed = request.seed ?? "0";
  const isSeed = /^\d+$/.test(seed) && BigInt(seed) <= MAX_SEED;
  field("seed").setCustomValidity(isSeed ? "" : `A seed is a whole number from 0 to ${MAX_SEED}.`);
  setText(byId("settings-digest"), facts(...mainFacts(request)));
  for (const button of byId("shapes").querySelectorAll("button")) {
    const isChosen = button.title === `${request.width}×${request.height}`;
    button.setAttribute("aria-pressed", String(isChosen));
  }
}

/** @param {ModelInfo} model */
function showFields(model) {
  const task = model.task.replace("TASK_", "").toLowerCase();
  const readsText = model.readsText || task === "text";
  for (const part of form.querySelectorAll("[data-for], [data-reads-text]")) {
    const suitsTask = part.getAttribute("data-for")?.includes(task) ?? true;
    const isIgnored = part.hasAttribute("data-reads-text") && !readsText;
    part.toggleAttribute("hidden", !suitsTask || isIgnored);
  }
  byId("cache-threshold").hidden = !model.limits.maxCacheThreshold;
  form.hidden = false;
  for (const input of fields) input.disabled = input.closest("label")?.hidden ?? false;
}

/** @param {ModelInfo} model */
function setLimits({ limits, schedulers }) {
  const side = { min: limits.sizeMultiple, step: limits.sizeMultiple, max: limits.maxSide };
  const ranges = {
    width: side,
    height: side,
    frames: { step: limits.frameMultiple, max: limits.maxFrames },
    steps: { max: limits.maxSteps },
    guidance: { max: limits.maxGuidance },
    count: { max: limits.maxCount },
    cacheThreshold: { max: limits.maxCacheThreshold },
    maxTokens: { max: limits.contextTokens },
  };
  for (const [name, range] of Object.entries(ranges)) Object.assign(field(name), range);
  field("scheduler").replaceChildren(...schedulers.map((name) => new Option(name)));
}

/** @param {ModelInfo} model */
function offerChoices(model) {
  const examples = examplesFor(model);
  field("prompt").placeholder = model.task === "TASK_TEXT" ? "Begin a text" : "Describe a scene";
  byId("examples").replaceChildren(...examples.map((prompt) =>
    make("button", { type: "button", onclick: () => fill({ prompt }) }, prompt)));

  const { defaults, limits } = model;
  const shapes = defaults?.width ? shapesFor(defaults, limits.sizeMultiple) : [];
  byId("shapes").replaceChildren(...shapes.map(({ name, width, height }) => make(
    "button",
    { type: "button", title: `${width}×${height}`, onclick: () => fill({ width, height }) },
    styled(make("i"), { ratio: width / height }),
    name,
  )));
}

/** @param {ModelInfo} model */
export function adaptComposer(model) {
  showFields(model);
  setLimits(model);
  offerChoices(model);
  adaptReferences(model);
  const maxTokens = Math.min(Number(field("maxTokens").defaultValue), model.limits.contextTokens);
  fill({ ...model.defaults, maxTokens });
  if (document.activeElement === document.body && matchMedia("(pointer: fine)").matches) {
    field("prompt").focus();
  }
}

/** @param {(request: RequestFields) => void} onRequest */
export function startComposer(onRequest) {
  settings.open = matchMedia("(min-width: 761px)").matches;
  form.addEventListener("input", reflect);
  // The browser can point only at a field that shows.
  form.addEventListener("invalid", () => (settings.open = true), { capture: true });
  form.onsubmit = (event) => {
    event.preventDefault();
    onRequest(readRequest());
  };
  field("prompt").onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  startReferences(fill);
  byId("random-seed").onclick = () => fill({ seed: "" });
}
