// The picker of models, and which one the page is set up for.
//
// That one, the current model, stays until the server has described the one that was picked.

import { ApiError, getModel } from "./api.js";
import { byId, setText } from "./dom.js";
import { changed } from "./form.js";

/** Its label in the list, and what is said below the picker. */
const MODEL_STATES = {
  MODEL_STATE_ON_DISK: ["", "On disk: its first request waits while it is read."],
  MODEL_STATE_LOADING: ["loading", "Loading: a request waits until it is read."],
  MODEL_STATE_CACHED: ["loaded", ""],
  MODEL_STATE_ON_DEVICE: ["loaded", ""],
  MODEL_STATE_FAILED: ["failed", "It could not be loaded."],
};
const GONE = ["gone", "The server no longer has this model. Choose another."];
const picker = byId("model", HTMLSelectElement);

let models = /** @type {ModelStatus[]} */ ([]);
let current = /** @type {ModelInfo | null} */ (null);
/** Empty for the default, whichever that is. */
let picked = "";
/** Why the server would not describe it. */
let refusal = "";
let asking = /** @type {Promise<boolean> | null} */ (null);
let shownOptions = "";
let onModel = /** @type {(model: ModelInfo) => void} */ (() => {});

/** @param {string} [name] */
const statusOf = (name) => models.find((model) => model.name === name);

export const currentModel = () => current;
export const isSettled = () => !picked || picked === current?.name;
export const hasSeveralModels = () => models.length > 1;
const isDefaultModel = () => !models.length || models[0].name === current?.name;
export const isModelLoading = () => statusOf(current?.name)?.state === "MODEL_STATE_LOADING";

/** Whether a question about a prompt is answered without reading the model's weights. */
export const isModelLoaded = () =>
  isDefaultModel() || /CACHED|ON_DEVICE/.test(statusOf(current?.name)?.state ?? "");

/**
 * Whether the server has it, and the page would have to pick it.
 * @param {string} name
 */
export const isOtherModel = (name) =>
  statusOf(name) !== undefined && (name !== current?.name || !isSettled());

/** @param {ModelStatus} [status] */
const wordsFor = (status) => (status ? MODEL_STATES[status.state] ?? ["", ""] : GONE);

function show() {
  const name = picked || current?.name;
  if (!name) return;
  const status = statusOf(name);
  const options = models.map((model) => [model.name, wordsFor(model)[0]]);
  if (picked && !status) options.push([name, GONE[0]]);
  const listing = JSON.stringify([name, options]);
  if (listing !== shownOptions) {
    shownOptions = listing;
    // In place, since the list may be open.
    options.forEach(([value, label], index) => {
      const option = picker.options.item(index) ?? picker.appendChild(new Option());
      setText(option, label ? `${value} · ${label}` : value);
      option.value = value;
      option.defaultSelected = value === name; // Which a reset of the form goes back to.
    });
    picker.length = options.length;
    picker.value = name;
  }
  byId("model-part").hidden = options.length < 2;

  const trouble = status ? refusal || status.error : GONE[1];
  setText(byId("model-hint"), trouble || (isSettled() ? wordsFor(status)[1] : "Opening…"));
  byId("model-hint").classList.toggle("over", Boolean(trouble));
}

/** @param {ModelInfo} model */
function adopt(model) {
  if (JSON.stringify(model) === JSON.stringify(current)) return;
  current = model;
  onModel(model);
}

/** Resolves to whether the picked model was described, and is still the picked one. */
function ask() {
  /** @type {Promise<boolean>} */
  const mine = getModel(picked).then((model) => {
    if (asking !== mine) return false;
    [picked, refusal] = [model.name, ""];
    adopt(model);
    return true;
  }, (error) => {
    if (!(error instanceof ApiError)) throw error;
    // The header tells of a server that is away or wants a key.
    if (asking === mine && ![0, 401, 502, 503, 504].includes(error.status)) refusal = error.message;
    return false;
  }).finally(() => {
    if (asking === mine) asking = null;
    show();
  });
  return (asking = mine);
}

/**
 * Resolves to whether it has become the current model.
 * @param {string} [name] By default the one that is picked, for another try.
 */
export function pickModel(name = picked) {
  [picked, refusal] = [name, ""];
  show();
  return ask();
}

/**
 * @param {ModelStatus[]} list
 * @param {ModelInfo} byDefault
 */
export function followModels(list, byDefault) {
  const [before, wasLoaded] = [statusOf(picked), isModelLoaded()];
  models = list;
  const status = statusOf(picked);
  const isMended = status && !status.error && (!before || before.error);
  if (isMended) refusal = "";
  // Its files may be replaced at any time. One that has failed is not tried over and over.
  if (!picked || picked === byDefault.name) adopt(byDefault);
  else if (status && !status.error && !refusal && !asking) ask();
  show();
  if (wasLoaded !== isModelLoaded()) changed();
}

/** @param {(model: ModelInfo) => void} listener Gets each new current model. */
export function startModels(listener) {
  onModel = listener;
  picker.onchange = () => pickModel(picker.value);
}
