// The large view of one work or text, with its caption and what can be done with it.

import { isOffered } from "./abilities.js";
import { notify } from "./activity.js";
import { VideoPlayer } from "./video_player.js";
import { byId, setText, styled } from "./dom.js";
import { download } from "./download.js";
import { restoreDraft } from "./draft.js";
import { startFrom } from "./input_image.js";
import { drawWork } from "./work_view.js";
import { setFirstReference } from "./references.js";
import { showWorkInSplit } from "./split.js";
import { shrunk, sizeOf } from "./uploads.js";
import { facts, workFacts } from "./words.js";

/** @param {"invitation" | "frame" | "text"} shown */
function reveal(shown, isForming = false) {
  byId("stage").classList.toggle("forming", isForming);
  byId("actions").toggleAttribute("inert", isForming);
  for (const id of ["invitation", "frame", "text"]) byId(id).hidden = id !== shown;
  byId("caption").hidden = shown !== "frame";
  byId("transport").hidden = true;
  byId("download").hidden = byId("delete").hidden = shown === "text";
}

/** @param {Draft} draft */
function offerReuse(draft) {
  byId("reuse").onclick = async () => {
    if (!await restoreDraft(draft)) return;
    byId("composer").scrollIntoView({ block: "nearest" });
    byId("generate").focus({ preventScroll: true });
  };
}

/**
 * A model that edits from references has no other input.
 * @param {Blob} image
 */
async function useAsInput(image) {
  if (isOffered(byId("add-image"))) startFrom(image, shrunk(await sizeOf(image), Infinity));
  else await setFirstReference(image);
}

/** @param {VideoPlayer} player */
function connectTransport(player) {
  const position = byId("position", HTMLInputElement);
  /** @param {boolean} isPlaying */
  const play = (isPlaying) => {
    player.isPlaying = isPlaying;
    byId("play").textContent = isPlaying ? "Pause" : "Play";
  };
  play(player.isPlaying);
  byId("transport").hidden = false;
  byId("play").onclick = () => play(!player.isPlaying);
  position.max = String(player.frames.length - 1);
  player.onchange = () => (position.valueAsNumber = Math.floor(player.position));
  position.oninput = () => {
    play(false);
    player.position = position.valueAsNumber;
  };
}

/** @param {Work} work */
async function save(work) {
  const button = byId("download");
  if (button.hasAttribute("aria-disabled")) return;
  button.setAttribute("aria-disabled", "true");
  await download(work).catch((error) => notify(`Not saved: ${error.message}`, "error"));
  button.removeAttribute("aria-disabled");
}

/**
 * @param {Work | null} work
 * @param {() => void} [onDelete]
 */
export function showWork(work, onDelete) {
  reveal(work ? "frame" : "invitation", work?.frames.length === 0);
  const layer = drawWork(byId("view"), work);
  showWorkInSplit(work);
  if (!work) return;
  const { order } = work;
  const { width = 1, height = 1 } = work.size ?? order;
  styled(byId("frame"), { ratio: width / height });
  if (layer instanceof VideoPlayer) connectTransport(layer);
  setText(byId("caption-prompt"), order.prompt ?? "");
  setText(byId("caption-facts"), facts(...workFacts(work)));
  offerReuse(work);
  byId("use-as-input").hidden = work.frames.length > 1;
  byId("use-as-input").onclick = () => useAsInput(work.frames[0]);
  byId("download").onclick = () => save(work);
  byId("delete").onclick = onDelete ?? null;
}

/** @param {Node[]} parts */
export function showText(...parts) {
  reveal("text");
  byId("text").replaceChildren(...parts);
  return byId("text");
}

/**
 * @param {Draft} draft What makes the text again.
 * @param {string} line
 */
export function showTextFacts(draft, line) {
  byId("caption").hidden = false;
  setText(byId("caption-prompt"), "");
  setText(byId("caption-facts"), line);
  offerReuse(draft);
}
