// A request for images or videos, from the first preview to their place in the gallery.

import { showProgress } from "./activity.js";
import { stream } from "./api.js";
import { addWorks, keepWork, redrawWork, removeWork } from "./gallery.js";
import { base64Of, chosenReferences } from "./references.js";

const PREVIEWS = 10;
const MOST_STEPS_UNSEEN = 5;

/** @param {string} base64 */
const decode = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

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
 * @param {RequestFields} order
 * @param {AbortSignal} signal
 */
export async function generate(model, order, signal) {
  const start = Date.now();
  const count = order.count ?? 1;
  const references = chosenReferences();
  /** @type {Work[]} */
  const works = Array.from({ length: count }, (_, index) => ({
    id: start + (count - index) / count,
    model: model.name,
    order: { ...order, count: 1, seed: undefined },
    references,
    approximations: model.defaults?.approximations,
    frames: [],
  }));
  const assemblies = /** @type {Assembly[]} */ ([]);
  const previewInterval = Math.min(Math.ceil((order.steps ?? 1) / PREVIEWS), MOST_STEPS_UNSEEN);
  let warnings = /** @type {string[]} */ ([]);
  addWorks(works);
  try {
    const files = await Promise.all(references.map(base64Of));
    const request = { ...order, references: files, previewInterval, metadata: true };
    for await (const event of stream("generate", request, signal)) {
      const { progress, preview, image, chunk, summary } = /** @type {GenerateResponse} */ (event);
      if (progress) report(progress);
      if (preview) {
        works[preview.index].preview = new Blob([decode(preview.data)], { type: preview.mimeType });
        redrawWork(works[preview.index]);
      }
      if (image) {
        assemblies[image.index] = assemblies[image.index] ?? new Assembly(image);
        assemblies[image.index].image = image;
      }
      if (chunk && assemblies[chunk.index].add(decode(chunk.data))) {
        const work = works[chunk.index];
        work.frames = assemblies[chunk.index].frames;
        work.order.seed = assemblies[chunk.index].image.seed;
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
