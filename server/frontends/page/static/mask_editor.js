// The dialog in which a mask is painted, with a mouse, a pen, a finger or the keyboard.

import { byId, closing, styled } from "./dom.js";
import { Mask } from "./mask.js";
import { sizeOf } from "./uploads.js";
import { BlobImage } from "./work_view.js";

/** @typedef {import("./mask.js").Point} Point */

/** @type {Record<string, number[] | undefined>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const dialog = byId("mask-editor", HTMLDialogElement);
const sheet = byId("mask-sheet");
const canvas = byId("mask-canvas", HTMLCanvasElement);
/** The brush's width on the screen, in CSS pixels. */
const brushSize = byId("brush-size", HTMLInputElement);
const eraser = byId("eraser", HTMLInputElement);

let mask = /** @type {Mask | null} */ (null);
let brush = { x: 0.5, y: 0.5 };
let isDown = false;

function reflect() {
  styled(sheet, { ...brush, brush: brushSize.valueAsNumber });
  byId("mask-undo").ariaDisabled = String(!mask?.history.length);
}

function press() {
  const width = brushSize.valueAsNumber / canvas.clientWidth;
  mask?.begin({ points: [brush], width, erases: eraser.checked });
  isDown = true;
  reflect();
}

/** @param {Point} point */
function moveTo(point) {
  brush = point;
  if (isDown) mask?.extend(point);
  reflect();
}

function undo() {
  isDown = false;
  mask?.undo();
  reflect();
}

/** @param {PointerEvent} event */
function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  return { x: (clientX - left) / width, y: (clientY - top) / height };
}

canvas.addEventListener("pointerdown", (event) => {
  if (!event.isPrimary || event.button !== 0) return;
  canvas.setPointerCapture(event.pointerId);
  brush = pointOf(event);
  press();
});
canvas.addEventListener("pointermove", (event) => {
  if (event.isPrimary) moveTo(pointOf(event));
});
canvas.onpointerup = canvas.onkeyup = canvas.onblur = () => (isDown = false);
// A second finger has made the stroke a pinch.
canvas.onpointercancel = () => {
  if (isDown) undo();
};

canvas.addEventListener("keydown", (event) => {
  const arrow = ARROWS[event.key];
  if (!arrow && event.key !== " ") return;
  event.preventDefault();
  if (!isDown && (event.shiftKey || !arrow)) press();
  if (!arrow) return;
  /** @param {number} share */
  const inside = (share) => Math.min(1, Math.max(0, share));
  const stride = brushSize.valueAsNumber / 2;
  moveTo({
    x: inside(brush.x + (arrow[0] * stride) / canvas.clientWidth),
    y: inside(brush.y + (arrow[1] * stride) / canvas.clientHeight),
  });
});

dialog.addEventListener("keydown", (event) => {
  if (event.key === "z" && (event.ctrlKey || event.metaKey)) undo();
  if (event.key === "[") brushSize.stepDown(2);
  if (event.key === "]") brushSize.stepUp(2);
  reflect();
});
brushSize.oninput = reflect;
byId("mask-undo").onclick = undo;
byId("mask-done").onclick = () => dialog.close();
byId("mask-clear").onclick = () => {
  mask?.clear();
  reflect();
};

/**
 * However the dialog is closed, what was painted is kept.
 * @param {Blob} image
 * @param {Blob} [earlier]
 */
export async function editMask(image, earlier) {
  const [size, bitmap] = await Promise.all([sizeOf(image), earlier && createImageBitmap(earlier)]);
  mask = new Mask(canvas, size, bitmap);
  bitmap?.close();
  byId("mask-image").replaceChildren(new BlobImage(image, ""));
  styled(sheet, { ratio: size.width / size.height });
  eraser.checked = isDown = false;
  byId("painter", HTMLInputElement).checked = true;
  moveTo({ x: 0.5, y: 0.5 });
  dialog.showModal();
  canvas.focus();
  await closing(dialog);
  return mask.toFile();
}
