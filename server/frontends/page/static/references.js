// The images that a prompt is to edit or draw on, or that go to an IP-Adapter.

import { byId, make, removeButton } from "./dom.js";
import { changed, fill } from "./form.js";
import { checkRoom, chooseFiles, forEachFile, readUpload, shrunk, sizeOf } from "./uploads.js";
import { counted } from "./words.js";
import { BlobImage } from "./work_view.js";

/** The server scales a larger one down to this many pixels. */
const MOST_PIXELS = 1024 * 1024;
const addButton = byId("add-reference");

let chosen = /** @type {Blob[]} */ ([]);
/** Those that the model has no room for, kept for one that has. */
let aside = /** @type {Blob[]} */ ([]);
let most = 0;
let firstSetsSize = false;

export const chosenReferences = () => chosen;

/** @param {Blob[]} files */
export function setReferences(files) {
  chosen = files.slice(0, most);
  aside = files.slice(most);
  addButton.hidden = chosen.length === most;
  byId("references").hidden = !chosen.length;
  byId("reference-list").replaceChildren(...chosen.map((file, index) => {
    const name = `reference ${index + 1}`;
    const button = removeButton(name, () => remove(index));
    return make("li", {}, new BlobImage(file, name), make("b", {}, String(index + 1)), button);
  }));
  changed();
}

/** @param {Size} size Of an image that has become the first. */
function offerSize(size) {
  if (firstSetsSize) fill(shrunk(size, MOST_PIXELS));
}

/** @param {number} index */
async function remove(index) {
  setReferences(chosen.filter((_, other) => other !== index));
  addButton.focus();
  if (index === 0 && chosen.length) offerSize(await sizeOf(chosen[0]));
}

/** @param {File[]} files */
export const addReferences = (files) => forEachFile(files, async (file) => {
  const { blob, size } = await readUpload(file);
  if (chosen.length >= most) throw new Error(`this model takes ${counted(most, "reference")}`);
  checkRoom([...chosen, blob]);
  setReferences([...chosen, blob]);
  if (chosen.length === 1) offerSize(size);
  byId("references").scrollIntoView({ block: "nearest" });
});

/**
 * Takes the first one's place.
 * @param {Blob} image
 */
export async function setFirstReference(image) {
  setReferences([image, ...chosen.slice(1)]);
  byId("references").scrollIntoView({ block: "nearest" });
  offerSize(await sizeOf(image));
}

/** @param {ModelInfo} model */
export function adaptReferences(model) {
  most = model.limits.maxReferences;
  firstSetsSize = !model.referenceSide;
  setReferences([...chosen, ...aside]);
}

addButton.onclick = () => chooseFiles(addReferences, { multiple: true });
