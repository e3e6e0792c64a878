// Shows a work in a box: its preview, its image or its video.

import { VideoPlayer } from "./video_player.js";
import { make } from "./dom.js";

/** An <img> of a blob that holds the blob's URL for only as long as it is on the page. */
export class BlobImage extends HTMLElement {
  /**
   * @param {Blob} blob
   * @param {string} alt
   */
  constructor(blob, alt) {
    super();
    this.blob = blob;
    this.image = make("img", { alt, loading: "lazy" });
  }

  connectedCallback() {
    this.image.src = URL.createObjectURL(this.blob);
    this.append(this.image);
  }

  disconnectedCallback() {
    const revoke = () => URL.revokeObjectURL(this.image.src);
    if (this.image.complete) revoke();
    else this.image.onload = revoke;
  }
}
customElements.define("blob-image", BlobImage);

/** @type {WeakMap<HTMLElement, Work>} */
const shown = new WeakMap();

/**
 * A newer state of the same work fades in over the one before.
 * @param {HTMLElement} box
 * @param {Work | null} work
 */
export function drawWork(box, work, { isStill = false } = {}) {
  if (!work || shown.get(box) !== work) box.replaceChildren();
  if (!work) return null;
  shown.set(box, work);
  const blob = work.frames[0] ?? work.preview;
  if (!blob) return null;
  const alt = work.order.prompt ?? "";
  const plays = work.frames.length > 1 && !isStill;
  const layer = plays ? new VideoPlayer(work, alt) : new BlobImage(blob, alt);
  layer.classList.add("layer", work.frames.length ? "finished" : "preview");
  while (box.childElementCount > 2) box.firstElementChild?.remove();
  box.lastElementChild?.setAttribute("aria-hidden", "true");
  return box.appendChild(layer);
}
