// The images that a prompt is to edit or draw on, for a model that takes them.

import { notify } from "./activity.js";
import { byId, make } from "./dom.js";
import { bytes, counted } from "./words.js";
import { BlobImage } from "./work_view.js";

/** The server scales a larger one down to this many pixels. */
const MOST_PIXELS = 1024 * 1024;
const TYPES = ["image/png", "image/jpeg", "image/webp"];
const picker = byId("reference-files", HTMLInputElement);
const addButton = byId("add-reference");

let chosen = /** @type {Blob[]} */ ([]);
let limits = { maxReferences: 0, maxRequestBytes: 0, sizeMultiple: 1 };
/** @type {(size: RequestFields) => void} */
let offerSize = () => {};

export const chosenReferences = () => chosen;

/**
 * @param {Blob} file
 * @returns {Promise<string>}
 */
export const base64Of = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(String(reader.result).split(",")[1]);
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file);
});

/**
 * What the server makes of it. Throws unless it is an image.
 * @param {Blob} file
 */
async function sizeOf(file) {
  const bitmap = await createImageBitmap(file);
  const { width, height } = bitmap;
  bitmap.close();
  const scale = Math.min(1, Math.sqrt(MOST_PIXELS / (width * height)));
  /** @param {number} side */
  const fit = (side) => Math.floor(side * scale / limits.sizeMultiple) * limits.sizeMultiple;
  return { width: fit(width), height: fit(height) };
}

/** @param {Blob[]} files */
export function setReferences(files) {
  chosen = files.slice(0, limits.maxReferences);
  addButton.hidden = chosen.length === limits.maxReferences;
  byId("reference-list").replaceChildren(...chosen.map((file, index) => {
    const name = `reference ${index + 1}`;
    const onclick = () => remove(index);
    const button = make("button", { type: "button", ariaLabel: `Remove ${name}`, onclick }, "✕");
    return make("li", {}, new BlobImage(file, name), make("b", {}, String(index + 1)), button);
  }));
}

/** @param {number} index */
async function remove(index) {
  setReferences(chosen.filter((_, other) => other !== index));
  addButton.focus();
  if (index === 0 && chosen.length) offerSize(await sizeOf(chosen[0]));
}

/**
 * Throws what to tell the user.
 * @param {File} file
 */
async function add(file) {
  const unreadable = () => Promise.reject(new Error("it is not a PNG, JPEG or WebP image"));
  if (!TYPES.includes(file.type)) return unreadable();
  // Base64 takes four bytes for three.
  const room = limits.maxRequestBytes * 0.75;
  if (chosen.reduce((sum, { size }) => sum + size, file.size) > room) {
    throw new Error(`the references may have ${bytes(room)} together, so save it smaller`);
  }
  // A copy, which the gallery can keep whatever becomes of the file.
  const copy = new Blob([await file.arrayBuffer()], { type: file.type });
  const size = await sizeOf(copy).catch(unreadable);
  if (chosen.length >= limits.maxReferences) {
    throw new Error(`this model takes ${counted(limits.maxReferences, "reference")}`);
  }
  setReferences([...chosen, copy]);
  if (chosen.length === 1) offerSize(size);
}

/** @param {File[]} files */
async function addAll(files) {
  const refusals = /** @type {string[]} */ ([]);
  for (const file of files) {
    await add(file).catch((error) => refusals.push(`${file.name} is left out: ${error.message}.`));
  }
  notify(refusals.join("\n"), "error");
}

/** @param {ModelInfo} model */
export function adaptReferences(model) {
  limits = model.limits;
  byId("references").hidden = !limits.maxReferences;
  setReferences(chosen);
}

/** @param {typeof offerSize} onSize Gets the size of each image that becomes the first. */
export function startReferences(onSize) {
  offerSize = onSize;
  picker.accept = TYPES.join();
  addButton.onclick = () => picker.click();
  picker.onchange = () => {
    addAll([...picker.files ?? []]);
    picker.value = ""; // Or the same file could not be chosen again.
  };
}
