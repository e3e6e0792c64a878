// The form as a whole: its defaults and limits follow the model, and it is submitted as a draft.

import { showAbilities } from "./abilities.js";
import { adaptControls } from "./controls.js";
import { byId, make, setText, styled } from "./dom.js";
import { readDraft } from "./draft.js";
import { changed, field, fill, form, onChange, readFields } from "./form.js";
import { adaptHires } from "./hires.js";
import { adaptInputImage } from "./input_image.js";
import { adaptLoras } from "./loras.js";
import { adaptPrompts } from "./prompts.js";
import { adaptReferences } from "./references.js";
import { adaptSamplers } from "./samplers.js";
import { shapesFor } from "./shapes.js";
import { startSliders } from "./slider.js";
import { startTokenCounters } from "./tokens.js";
import { adaptUploads } from "./uploads.js";
import { facts, mainFacts, rareFacts } from "./words.js";

const MAX_SEED = 2n ** 64n - 1n;
const DEFAULT_TOKENS = 64;

function reflect() {
  const request = readFields();
  const seed = request.seed ?? "0";
  const isSeed = /^\d+$/.test(seed) && BigInt(seed) <= MAX_SEED;
  field("seed").setCustomValidity(isSeed ? "" : `A seed is a whole number from 0 to ${MAX_SEED}.`);
  setText(byId("settings-digest"), facts(...mainFacts(request)));
  setText(byId("advanced-digest"), facts(...rareFacts(request)));
  for (const button of byId("shapes").querySelectorAll("button")) {
    const isChosen = button.title === `${request.width}×${request.height}`;
    button.setAttribute("aria-pressed", String(isChosen));
  }
}

/** @param {ModelInfo} model */
function setLimits({ limits }) {
  const side = { min: limits.sizeMultiple, step: limits.sizeMultiple, max: limits.maxSide };
  const ranges = {
    width: side,
    height: side,
    hiresWidth: side,
    hiresHeight: side,
    frames: { step: limits.frameMultiple, max: limits.maxFrames },
    steps: { max: limits.maxSteps },
    hiresSteps: { max: limits.maxSteps },
    guidance: { max: limits.maxGuidance },
    count: { max: limits.maxCount },
    clipSkip: { max: limits.maxClipSkip },
    cacheInterval: { max: limits.maxCacheInterval },
    cacheThreshold: { max: limits.maxCacheThreshold },
    maxTokens: { max: limits.contextTokens },
  };
  for (const [name, range] of Object.entries(ranges)) Object.assign(field(name), range);
}

/** @param {ModelInfo} model */
function setDefaults({ defaults, limits }) {
  const { width, height, steps, guidance, frames, frameRate } = defaults ?? {};
  const maxTokens = Math.min(DEFAULT_TOKENS, limits.contextTokens);
  const values = { width, height, steps, guidance, frames, frameRate, maxTokens };
  for (const [name, value] of Object.entries(values)) {
    field(name).value = field(name).defaultValue = String(value ?? "");
  }
}

/** @param {ModelInfo} model */
function offerShapes({ defaults, limits }) {
  const shapes = defaults?.width ? shapesFor(defaults, limits.sizeMultiple) : [];
  byId("shapes").replaceChildren(...shapes.map(({ name, width, height }) => make(
    "button",
    { type: "button", title: `${width}×${height}`, onclick: () => fill({ width, height }) },
    styled(make("i"), { ratio: width / height }),
    name,
  )));
}

/** @param {ModelInfo} model */
export function adaptComposer(model) {
  const steps = [
    showAbilities, setLimits, setDefaults, offerShapes, adaptUploads, adaptSamplers, adaptHires,
    adaptPrompts, adaptInputImage, adaptReferences, adaptLoras, adaptControls,
  ];
  form.hidden = false;
  for (const adapt of steps) adapt(model);
  changed();
  if (document.activeElement === document.body && matchMedia("(pointer: fine)").matches) {
    field("prompt").focus();
  }
}

/** @param {(draft: Draft) => void} onDraft */
export function startComposer(onDraft) {
  byId("settings", HTMLDetailsElement).open = matchMedia("(min-width: 761px)").matches;
  startSliders();
  startTokenCounters();
  onChange(reflect);
  // The browser can point only at a field that shows.
  form.addEventListener("invalid", ({ target }) => {
    /** @type {Element} */ (target).closest("details")?.setAttribute("open", "");
  }, { capture: true });
  form.onsubmit = (event) => {
    event.preventDefault();
    onDraft(readDraft());
  };
  byId("random-seed").onclick = () => fill({ seed: "" });
}
