// Finding and making elements. Strings become text nodes, so nothing is ever read as markup.

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 * @returns {T}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof (type ?? HTMLElement))) throw new TypeError(`the page lacks #${id}`);
  return /** @type {T} */ (found);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * Sets CSS custom properties.
 * @template {HTMLElement} T
 * @param {T} element
 * @param {Record<string, number>} values
 */
export function styled(element, values) {
  for (const [name, value] of Object.entries(values)) {
    element.style.setProperty(`--${name}`, String(value));
  }
  return element;
}

/**
 * Leaves unchanged text alone, which keeps a selection and keeps screen readers quiet.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * @param {string} what
 * @param {() => void} onclick
 */
export const removeButton = (what, onclick) =>
  make("button", { type: "button", className: "close", ariaLabel: `Remove ${what}`, onclick }, "✕");

/** @param {HTMLDialogElement} dialog */
export const closing = (dialog) =>
  new Promise((done) => dialog.addEventListener("close", done, { once: true }));

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
