// Files that are dropped or pasted. A dialog has a place for each thing that can be done with them:
// they are dropped on one, or else it asks.

import { addControlImages } from "./controls.js";
import { byId, setText } from "./dom.js";
import { form } from "./form.js";
import { startFromFiles } from "./input_image.js";
import { restoreRecipe } from "./recipe.js";
import { addReferences } from "./references.js";
import { chooseFiles } from "./uploads.js";
import { counted } from "./words.js";

/** @type {Record<string, (files: File[]) => unknown>} */
const USES = {
  recipe: ([file]) => file && restoreRecipe(file),
  image: startFromFiles,
  reference: addReferences,
  control: addControlImages,
};
const dialog = byId("drop", HTMLDialogElement);
const places = [...byId("drop-places").querySelectorAll("button")];

/** None while they are still being dragged. */
let held = /** @type {File[]} */ ([]);
let entered = /** @type {EventTarget | null} */ (null);

const isWelcome = () => form.offsetParent !== null && places.some((place) => !place.hidden) &&
  !document.querySelector("dialog[open]:not(#drop)");

/** @param {DragEvent} event */
const hasFiles = (event) => event.dataTransfer?.types.includes("Files");

/** @param {Event} event */
const placeOf = ({ target }) => places.find((one) => one.contains(/** @type {Node} */ (target)));

/** @param {HTMLElement} [place] */
const highlight = (place) => places.forEach((one) => one.classList.toggle("over", one === place));

/** @param {File[]} files */
function ask(files) {
  held = files;
  const what = files.length === 1 ? files[0].name : counted(files.length, "file");
  setText(byId("drop-title"), files.length ? `What to do with ${what}?` : "Drop it to…");
  byId("drop-close").hidden = !files.length;
  highlight();
  if (!dialog.open) dialog.showModal();
}

/**
 * @param {HTMLButtonElement} place
 * @param {File[]} files
 */
function use(place, files) {
  dialog.close();
  if (files.length) USES[place.value](files);
}

export function startDropping() {
  document.addEventListener("dragenter", (event) => {
    entered = event.target;
    if (hasFiles(event) && isWelcome()) ask([]);
  });
  document.addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault(); // Or the browser would leave the page for the file.
    highlight(placeOf(event));
  });
  // An element is entered before the last is left, so this is leaving the window.
  document.addEventListener("dragleave", (event) => {
    if (event.target === entered && !held.length) dialog.close();
  });
  document.addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    if (!isWelcome()) return;
    const files = [...event.dataTransfer?.files ?? []];
    const place = placeOf(event);
    if (place) use(place, files);
    else if (files.length) ask(files);
    else dialog.close();
  });
  document.addEventListener("paste", (event) => {
    if (!event.clipboardData) return;
    const { files, types } = event.clipboardData;
    // Word processors copy a picture of the text too.
    const isText = types.includes("text/plain") && event.target instanceof HTMLTextAreaElement;
    if (!files.length || isText || !isWelcome()) return;
    event.preventDefault();
    ask([...files]);
  });
  for (const place of places) place.onclick = () => use(place, held);
  byId("drop-close").onclick = () => dialog.close();
  byId("open-recipe").onclick = () => chooseFiles(USES.recipe);
}
