// Every image and video, finished or forming. The tiles are radio buttons, for their arrow keys,
// and the chosen one is on the stage.

import { notify } from "./activity.js";
import { byId, make } from "./dom.js";
import { drawWork } from "./work_view.js";
import { showWork } from "./stage.js";
import { forgetWork, loadWorks, saveWork } from "./store.js";

const gallery = byId("gallery");

/** @type {Map<Work, {radio: HTMLInputElement} & Record<"tile" | "view" | "seed", HTMLElement>>} */
const tiles = new Map();

/** @param {Error} error */
const warnOfStorage = (error) =>
  notify(`This browser cannot keep the gallery (${error.name}): download what you want to keep.`);

/** @param {Work} work */
function makeTile(work) {
  const onchange = () => showWork(work, () => deleteWork(work));
  const onclick = () => {
    if (byId("frame").hidden) onchange(); // A text may have taken the chosen work's place.
  };
  const radio = make("input", { type: "radio", name: "work", onchange, onclick });
  const view = make("span", { className: "view" });
  const seed = make("span", { className: "seed" });
  const title = work.order.prompt ?? "";
  const tile = make("label", { className: "tile", title }, radio, view, seed);
  tiles.set(work, { tile, radio, view, seed });
  redrawWork(work);
  return tile;
}

/** @param {Element | null} tile */
function choose(tile) {
  const radio = tile?.querySelector("input");
  if (!radio) return showWork(null);
  radio.checked = true;
  radio.dispatchEvent(new Event("change"));
}

export const showChosenWork = () =>
  choose(gallery.querySelector("input:checked")?.parentElement ?? null);

/** @param {Work[]} works They go in front, and the first is chosen. */
export function addWorks(works) {
  gallery.prepend(...works.map(makeTile));
  choose(gallery.firstElementChild);
}

/** @param {Work} work */
export function redrawWork(work) {
  const parts = tiles.get(work);
  if (!parts) return;
  drawWork(parts.view, work);
  parts.seed.textContent = work.order.seed ?? "forming";
  parts.tile.classList.toggle("forming", !work.frames.length);
  if (parts.radio.checked) choose(parts.tile);
}

/** @param {Work} work Which has just been finished. */
export function keepWork(work) {
  redrawWork(work);
  saveWork(work).catch(warnOfStorage);
}

/** @param {Work} work */
export function removeWork(work) {
  const parts = tiles.get(work);
  if (!parts) return;
  const { radio, tile } = parts;
  if (radio.checked) choose(tile.nextElementSibling ?? tile.previousElementSibling);
  tile.remove();
  tiles.delete(work);
}

/** @param {Work} work */
function deleteWork(work) {
  removeWork(work);
  forgetWork(work).catch(warnOfStorage);
  notify("Deleted.", "note", () => {
    const newer = [...tiles.keys()].filter((other) => other.id > work.id);
    const tile = makeTile(work);
    gallery.insertBefore(tile, gallery.children.item(newer.length));
    choose(tile);
    keepWork(work);
  });
}

export const restoreGallery = () => loadWorks().then(addWorks, warnOfStorage);
