// A request for images or videos, from the first preview to their place in the gallery.

import { showProgress } from "./activity.js";
import { stream } from "./api.js";
import { base64Of, bytesOf } from "./base64.js";
import { addWorks, keepWork, redrawWork, removeWork } from "./gallery.js";
import { checkRoom } from "./uploads.js";

const PREVIEWS = 10;
const MOST_STEPS_UNSEEN = 5;

/**
 * A GenerateRequest.
 * @param {Draft} draft
 */
async function requestFor({ model, order, image, mask, references = [], controls = [] }) {
  const files = [image, mask, ...references, ...controls.map((control) => control.image)];
  checkRoom(files.flatMap((file) => (file ? [file] : [])));
  /** @param {Blob} [file] */
  const encode = (file) => file && base64Of(file);
  return {
    ...order,
    model,
    image: await encode(image),
    mask: await encode(mask),
    references: await Promise.all(references.map(encode)),
    controls: await Promise.all(controls.map(async (control) =>
      ({ ...control, image: await encode(control.image) }))),
    previewInterval: Math.min(Math.ceil((order.steps ?? 1) / PREVIEWS), MOST_STEPS_UNSEEN),
    metadata: true,
  };
}

/** @param {NonNullable<GenerateResponse["progress"]>} progress */
function report({ completedSteps, totalSteps, queuePosition }) {
  if (queuePosition === 1) showProgress("Next in the queue");
  else if (queuePosition) showProgress(`Number ${queuePosition} in the queue`);
  else if (completedSteps === totalSteps) showProgress("Decoding");
  else showProgress(`Step ${completedSteps} of ${totalSteps}`, completedSteps / totalSteps);
}

/** Joins the chunks and the frames of one image or video. */
class Assembly {
  /** @param {NonNullable<GenerateResponse["image"]>} image Its first announcement. */
  constructor(image) {
    this.image = image;
    this.chunks = /** @type {Uint8Array[]} */ ([]);
    this.frames = /** @type {Blob[]} */ ([]);
  }

  /**
   * @param {Uint8Array} chunk
   * @returns {boolean} Whether it was the last.
   */
  add(chunk) {
    const { byteCount, frameCount, mimeType } = this.image;
    this.chunks.push(chunk);
    if (this.chunks.reduce((sum, { length }) => sum + length, 0) < Number(byteCount)) return false;
    this.frames.push(new Blob(this.chunks.splice(0), { type: mimeType }));
    if (frameCount) {
      showProgress(`Frame ${this.frames.length} of ${frameCount}`, this.frames.length / frameCount);
    }
    return this.frames.length >= frameCount;
  }
}

/**
 * Those that are finished stay if the rest fail or are cancelled.
 * @param {ModelInfo} model
 * @param {Draft} draft
 * @param {AbortSignal} signal
 */
export async function generate(model, draft, signal) {
  const { order } = draft;
  const start = Date.now();
  const count = order.count ?? 1;
  /** @type {Work[]} */
  const works = Array.from({ length: count }, (_, index) => ({
    ...draft,
    id: start + (count - index) / count,
    model: model.name,
    order: { ...order, count: 1, seed: undefined },
    approximations: model.defaults?.approximations,
    frames: [],
  }));
  const assemblies = /** @type {Assembly[]} */ ([]);
  let warnings = /** @type {string[]} */ ([]);
  addWorks(works);
  try {
    for await (const event of stream("generate", await requestFor(draft), signal)) {
      const { progress, preview, image, chunk, summary } = /** @type {GenerateResponse} */ (event);
      if (progress) report(progress);
      if (preview) {
        const work = works[preview.index];
        work.preview = new Blob([bytesOf(preview.data)], { type: preview.mimeType });
        redrawWork(work);
      }
      if (image) {
        assemblies[image.index] = assemblies[image.index] ?? new Assembly(image);
        assemblies[image.index].image = image;
      }
      if (chunk && assemblies[chunk.index].add(bytesOf(chunk.data))) {
        const work = works[chunk.index];
        work.frames = assemblies[chunk.index].frames;
        const { seed, width, height } = assemblies[chunk.index].image;
        work.order.seed = seed;
        work.size = { width, height };
        work.seconds = (Date.now() - start) / 1000;
        delete work.preview;
        keepWork(work);
      }
      if (summary) warnings = summary.warnings;
    }
  } finally {
    works.filter((work) => !work.frames.length).forEach(removeWork);
  }
  return warnings;
}
