// Choosing and reading the user's image files.

import { notify } from "./activity.js";
import { byId } from "./dom.js";
import { bytes } from "./words.js";

const TYPES = ["image/png", "image/jpeg", "image/webp"];
/** How far above the model's own pixel count an image is still made at its own size. */
const LEEWAY = 1.25;
const picker = byId("files", HTMLInputElement);

let server = { room: 0, mostPixels: 0, ownPixels: 0, multiple: 1 };

/** @param {ModelInfo} model */
export function adaptUploads({ limits, defaults }) {
  server = {
    room: limits.maxRequestBytes * 0.75, // Base64 takes four bytes for three.
    mostPixels: Number(limits.maxUploadPixels),
    ownPixels: defaults ? defaults.width * defaults.height : 0,
    multiple: limits.sizeMultiple,
  };
}

/** @param {(files: File[]) => unknown} onFiles */
export function chooseFiles(onFiles, { multiple = false } = {}) {
  Object.assign(picker, { accept: TYPES.join(), multiple });
  picker.onchange = () => {
    onFiles([...picker.files ?? []]);
    picker.value = ""; // Or the same file could not be chosen again.
  };
  picker.click();
}

/**
 * Tells the user of each file that `use` throws for.
 * @param {File[]} files
 * @param {(file: File) => Promise<unknown>} use
 */
export async function forEachFile(files, use) {
  const refusals = /** @type {string[]} */ ([]);
  for (const file of files) {
    try {
      await use(file);
    } catch (error) {
      refusals.push(`${file.name} is left out: ${/** @type {Error} */ (error).message}.`);
    }
  }
  notify(refusals.join("\n"), "error");
}

/**
 * Upright, as the server reads it too.
 * @param {Blob} image
 * @returns {Promise<Size>}
 */
export async function sizeOf(image) {
  const bitmap = await createImageBitmap(image);
  const { width, height } = bitmap;
  bitmap.close();
  return { width, height };
}

/**
 * Throws unless one request can carry them.
 * @param {Blob[]} files
 */
export function checkRoom(files) {
  if (files.reduce((sum, { size }) => sum + size, 0) <= server.room) return;
  throw new Error(`a request's images may have ${bytes(server.room)} together: save them smaller`);
}

/**
 * Throws what to tell the user.
 * @param {File} file
 */
export async function readUpload(file) {
  const unreadable = () => Promise.reject(new Error("it is not a PNG, JPEG or WebP image"));
  if (!TYPES.includes(file.type)) return unreadable();
  checkRoom([file]);
  // A copy, which the gallery can keep whatever becomes of the file.
  const blob = new Blob([await file.arrayBuffer()], { type: file.type });
  const size = await sizeOf(blob).catch(unreadable);
  if (size.width * size.height > server.mostPixels) {
    throw new Error(`it has more than ${Math.floor(server.mostPixels / 1e6)} million pixels`);
  }
  return { blob, size };
}

/**
 * Scaled down to `pixels` if it has more, and then rounded down to what the model makes.
 * @param {Size} size
 * @param {number} pixels
 */
export function shrunk({ width, height }, pixels) {
  const scale = Math.min(1, Math.sqrt(pixels / (width * height)));
  /** @param {number} side */
  const fit = (side) => Math.max(1, Math.floor(side * scale / server.multiple)) * server.multiple;
  return { width: fit(width), height: fit(height) };
}

/**
 * An image's own size, unless that is far more than the model was trained on, as a photo's is.
 * @param {Size} size
 */
export const sizeToMake = (size) =>
  shrunk(size, size.width * size.height > server.ownPixels * LEEWAY ? server.ownPixels : Infinity);
