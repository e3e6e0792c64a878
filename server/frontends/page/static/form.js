// The composer's named fields, read and written as a request's. One that is out of use is left out.

import { byId } from "./dom.js";

export const form = byId("composer", HTMLFormElement);

/**
 * @param {ParentNode} part
 * @param {string} selector
 */
const inputsOf = (part, selector) =>
  /** @type {HTMLInputElement[]} */ ([...part.querySelectorAll(selector)]);

const fields = inputsOf(form, "[name]");
/** Each has the fields that it switches on in the element that it controls. */
const switches = inputsOf(form, "input[aria-controls]").map((input) =>
  ({ input, part: byId(input.getAttribute("aria-controls") ?? "") }));
const listeners = /** @type {(() => void)[]} */ ([]);

/** @param {string} name */
export const field = (name) => /** @type {HTMLInputElement} */ (form.elements.namedItem(name));

/** @param {HTMLElement} input */
export const isInUse = (input) => !input.parentElement?.closest("[hidden], [data-unused]");

/**
 * Listeners run in the order that they were added.
 * @param {() => void} listener
 */
export const onChange = (listener) => listeners.push(listener);

/** Call it after changing what the form holds. */
export function changed() {
  for (const { input, part } of switches) part.hidden = !input.checked;
  for (const listener of listeners) listener();
  for (const input of fields) input.disabled = !isInUse(input); // Which spares it validation.
}

/** @param {HTMLInputElement} input */
function valueOf(input) {
  if (input.type === "checkbox") return input.checked && (input.getAttribute("value") ?? true);
  if (!input.value.trim()) return false;
  if (input.type === "number") return input.valueAsNumber;
  // A seed stays a string, since a number holds only 53 bits.
  return input.name === "seed" ? input.value.trim() : input.value;
}

/**
 * An empty field is left out, for the server to fill in.
 * @returns {RequestFields}
 */
export const readFields = () => Object.fromEntries(fields.filter(isInUse)
  .map((input) => [input.name, valueOf(input)])
  .filter(([, value]) => value !== false));

/** @param {RequestFields} values */
export function fill(values) {
  for (const input of fields) {
    const value = values[/** @type {keyof RequestFields} */ (input.name)];
    if (value === undefined) continue;
    if (input.type === "checkbox") input.checked = value === true || value === input.value;
    else if (takes(input, value)) input.value = String(value);
  }
  changed();
}

/**
 * Gives the other fields their defaults, and switches on just the parts that have values.
 * @param {RequestFields} values
 */
export function replaceFields(values) {
  form.reset();
  for (const { input, part } of switches) {
    input.checked = inputsOf(part, "[name]").some(({ name }) => name in values);
  }
  fill(values);
}

/**
 * @param {HTMLElement} input
 * @param {unknown} value
 */
export const takes = (input, value) =>
  !(input instanceof HTMLSelectElement) || [...input.options].some((one) => one.value === value);

form.addEventListener("input", changed);
