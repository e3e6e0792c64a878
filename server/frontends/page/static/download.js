// Saves an image as the server sent it, and a video as a file that the browser encodes.

import { paint } from "./video_player.js";
import { make, sleep } from "./dom.js";

const BITS_PER_PIXEL = 1;

/**
 * Takes as long as the video lasts.
 * @param {Work} work
 */
async function record({ frames, order: { width = 0, height = 0, frameRate = 1 } }) {
  const canvas = make("canvas", { width, height });
  await paint(canvas, frames[0]);
  const recorder = new MediaRecorder(canvas.captureStream(), {
    mimeType: ["video/mp4;codecs=avc1", "video/webm"].find(MediaRecorder.isTypeSupported),
    videoBitsPerSecond: width * height * frameRate * BITS_PER_PIXEL,
  });
  /** @type {Promise<Blob>} */
  const video = new Promise((resolve, reject) => {
    recorder.ondataavailable = ({ data }) => resolve(data);
    recorder.onerror = () => reject(new Error("this browser could not encode the video"));
  });
  recorder.start();
  const start = performance.now();
  for (const [index, frame] of frames.entries()) {
    await paint(canvas, frame);
    await sleep(start + ((index + 1) * 1000) / frameRate - performance.now());
  }
  recorder.stop();
  return video;
}

/** @param {Work} work */
export async function download(work) {
  const file = work.frames.length > 1 ? await record(work) : work.frames[0];
  const words = work.order.prompt?.toLowerCase().match(/[\p{L}\p{N}]{1,20}/gu) ?? ["tessera"];
  const extension = file.type.split(/[/;]/)[1];
  const href = URL.createObjectURL(file);
  const name = [...words.slice(0, 6), work.order.seed].join("-");
  make("a", { href, download: `${name}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
