// A mask as strokes on a canvas, so that any number of them can be undone.

import { bytesOf } from "./base64.js";
import { make } from "./dom.js";

/** The server scales a mask to its image, so a photo's need not take a photo's memory. */
const LONGEST_SIDE = 2048;
const TINT = [255, 45, 135];

/** @typedef {{x: number, y: number}} Point Shares of the width and the height. */
/** @typedef {{points: Point[], width: number, erases: boolean}} Stroke `width` is a share too. */

/** @param {HTMLCanvasElement} canvas */
const contextOf = (canvas) => /** @type {CanvasRenderingContext2D} */ (
  canvas.getContext("2d", { willReadFrequently: true }));

export class Mask {
  /**
   * @param {HTMLCanvasElement} canvas Shows it, tinted on transparent.
   * @param {Size} size The image's.
   * @param {ImageBitmap} [earlier] A mask to go on with, white on black.
   */
  constructor(canvas, { width, height }, earlier) {
    const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
    this.width = canvas.width = Math.ceil(width * scale);
    this.height = canvas.height = Math.ceil(height * scale);
    this.context = contextOf(canvas);
    /** Null stands for a clearing. */
    this.history = /** @type {(Stroke | null)[]} */ ([]);
    if (earlier) this.context.drawImage(earlier, 0, 0, this.width, this.height);
    this.start = this.pixels();
    for (let at = 0, { data } = this.start; at < data.length; at += 4) {
      data[at + 3] = data[at];
      data.set(TINT, at);
    }
    this.redraw();
  }

  pixels() {
    return this.context.getImageData(0, 0, this.width, this.height);
  }

  /**
   * @param {Stroke} stroke
   * @param {number} index Of the point that the piece leads to.
   */
  drawPiece({ points, width, erases }, index) {
    const { context } = this;
    const [from, to] = [points[Math.max(0, index - 1)], points[index]];
    context.globalCompositeOperation = erases ? "destination-out" : "source-over";
    context.strokeStyle = `rgb(${TINT})`;
    context.lineWidth = width * this.width;
    context.lineCap = "round";
    context.beginPath();
    context.moveTo(from.x * this.width, from.y * this.height);
    // A line of no length would not be drawn.
    context.lineTo(to.x * this.width + 0.01, to.y * this.height);
    context.stroke();
  }

  redraw() {
    this.context.putImageData(this.start, 0, 0);
    for (const stroke of this.history) {
      if (stroke) stroke.points.forEach((_, index) => this.drawPiece(stroke, index));
      else this.context.clearRect(0, 0, this.width, this.height);
    }
  }

  /** @param {Stroke} stroke Of one point. */
  begin(stroke) {
    this.history.push(stroke);
    this.drawPiece(stroke, 0);
  }

  /** @param {Point} point */
  extend(point) {
    const stroke = this.history.at(-1);
    if (stroke) this.drawPiece(stroke, stroke.points.push(point) - 1);
  }

  clear() {
    this.history.push(null);
    this.redraw();
  }

  undo() {
    this.history.pop();
    this.redraw();
  }

  /** A PNG that is white on black, or nothing if no part is painted. */
  toFile() {
    const pixels = this.pixels();
    let isPainted = false;
    for (let at = 0, { data } = pixels; at < data.length; at += 4) {
      if (data[at + 3] >= 128) isPainted = true;
      data[at] = data[at + 1] = data[at + 2] = data[at + 3];
      data[at + 3] = 255;
    }
    if (!isPainted) return undefined;
    const sheet = make("canvas", { width: this.width, height: this.height });
    contextOf(sheet).putImageData(pixels, 0, 0);
    // Not toBlob, during whose wait a request could leave without the mask.
    return new Blob([bytesOf(sheet.toDataURL().split(",")[1])], { type: "image/png" });
  }
}
