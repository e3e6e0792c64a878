// Plays a video's frames in a loop while it is in sight. Each is decoded when it is due, as all of
// them decoded would take hundreds of megabytes.

import { make } from "./dom.js";

const sight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    /** @type {VideoPlayer} */ (target).isInSight = isIntersecting;
  }
});

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Blob} frame
 */
export async function paint(canvas, frame) {
  const bitmap = await createImageBitmap(frame);
  canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
  bitmap.close();
}

/** Fires "change" for each frame that it shows. */
export class VideoPlayer extends HTMLElement {
  /**
   * @param {Work} work
   * @param {string} label
   */
  constructor({ frames, order }, label) {
    super();
    this.frames = frames;
    this.frameRate = order.frameRate ?? 1;
    this.canvas = make("canvas", { width: order.width, height: order.height });
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", label);
    /** In frames, with a fraction. */
    this.position = 0;
    this.isPlaying = !matchMedia("(prefers-reduced-motion: reduce)").matches;
    this.isInSight = false;
  }

  async connectedCallback() {
    this.append(this.canvas);
    sight.observe(this);
    let painted = -1;
    let before = await new Promise(requestAnimationFrame);
    while (this.isConnected) {
      const due = Math.floor(this.position);
      if (this.isInSight && due !== painted) {
        painted = due;
        await paint(this.canvas, this.frames[due]);
        this.dispatchEvent(new Event("change"));
      }
      const now = await new Promise(requestAnimationFrame);
      const passed = this.isPlaying ? ((now - before) / 1000) * this.frameRate : 0;
      this.position = (this.position + passed) % this.frames.length;
      before = now;
    }
    sight.unobserve(this);
  }
}
customElements.define("video-player", VideoPlayer);
