// A dialog that finds one name among thousands.

import { byId, closing, make, setText } from "./dom.js";
import { counted } from "./words.js";

const MOST_SHOWN = 100;
const dialog = byId("picker", HTMLDialogElement);
const search = byId("picker-search", HTMLInputElement);
const list = byId("picker-list");
const status = byId("picker-status");

let active = 0;
let openings = 0;

/**
 * Those with every word of the query, and first those whose file's name starts with one.
 * @param {string[]} names
 * @param {string} query
 */
function matching(names, query) {
  const words = query.toLowerCase().trim().split(/\s+/);
  /** @param {string} name */
  const leads = (name) =>
    words.some((word) => name.toLowerCase().startsWith(word, name.lastIndexOf("/") + 1));
  const found = names.filter((name) => words.every((word) => name.toLowerCase().includes(word)));
  return [...found.filter(leads), ...found.filter((name) => !leads(name))];
}

/** @param {number} index */
function activate(index) {
  list.children[active]?.setAttribute("aria-selected", "false");
  active = Math.max(0, Math.min(index, list.childElementCount - 1));
  const option = list.children.item(active);
  option?.setAttribute("aria-selected", "true");
  option?.scrollIntoView({ block: "nearest" });
  search.setAttribute("aria-activedescendant", option?.id ?? "");
}

/**
 * @param {string} name
 * @param {number} index
 */
function makeOption(name, index) {
  const cut = name.lastIndexOf("/") + 1;
  const folder = make("span", { className: "quiet" }, name.slice(0, cut));
  const option = make("li", { id: `picker-${index}`, onclick: () => dialog.close(name) });
  option.setAttribute("role", "option");
  option.append(folder, name.slice(cut));
  return option;
}

/**
 * @param {string[]} names
 * @param {string} noun
 */
function show(names, noun) {
  const found = matching(names, search.value);
  list.replaceChildren(...found.slice(0, MOST_SHOWN).map(makeOption));
  activate(0);
  const all = counted(names.length, noun);
  if (!names.length) setText(status, `The server has no ${noun} to add.`);
  else if (found.length <= MOST_SHOWN) setText(status, `${found.length} of ${all}`);
  else setText(status, `${MOST_SHOWN} of ${counted(found.length, noun)}. Search for the others.`);
}

/**
 * @param {string} title
 * @param {string} noun
 * @param {Promise<string[]>} coming
 * @returns {Promise<string>} Empty if none is picked.
 */
export async function pickName(title, noun, coming) {
  const opening = (openings += 1);
  setText(byId("picker-title"), title);
  setText(status, "Loading");
  list.replaceChildren();
  search.value = dialog.returnValue = "";
  search.oninput = null;
  dialog.showModal();
  search.focus();
  coming.then((names) => {
    if (opening !== openings) return;
    search.oninput = () => show(names, noun);
    show(names, noun);
  }, (error) => setText(status, error.message));
  await closing(dialog);
  return dialog.returnValue;
}

search.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "ArrowDown") activate(active + 1);
  else if (event.key === "ArrowUp") activate(active - 1);
  else if (event.key === "Enter") /** @type {HTMLElement?} */ (list.children.item(active))?.click();
  else return;
  event.preventDefault();
});
byId("picker-close").onclick = () => dialog.close();
