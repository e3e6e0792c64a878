// The form as a whole: its defaults and limits follow the model, and it is submitted as a draft.

import { showAbilities } from "./abilities.js";
import { notify } from "./activity.js";
import { adaptControls } from "./controls.js";
import { byId, make, setText, styled } from "./dom.js";
import { readDraft } from "./draft.js";
import { changed, field, fill, form, onChange, readFields } from "./form.js";
import { adaptHires } from "./hires.js";
import { adaptInputImage } from "./input_image.js";
import { adaptLoras } from "./loras.js";
import { isSettled, pickModel } from "./models.js";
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
const SET_ASIDE = "Set aside for another model, since";

/** The name of the shape that was last pressed. */
let pressedShape = "";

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

/**
 * A field follows its default until it is edited.
 * @param {ModelInfo} model
 */
function setDefaults({ defaults, limits }) {
  const { width, height, steps, guidance, frames, frameRate } = defaults ?? {};
  const maxTokens = Math.min(DEFAULT_TOKENS, limits.contextTokens);
  const values = { width, height, steps, guidance, frames, frameRate, maxTokens };
  for (const [name, value] of Object.entries(values)) {
    field(name).defaultValue = String(value ?? "");
  }
}

/**
 * A shape that was pressed stays, at the new model's size.
 * @param {ModelInfo} model
 */
function offerShapes({ defaults, limits }) {
  const shapes = defaults?.width ? shapesFor(defaults, limits.sizeMultiple) : [];
  const isKept = byId("shapes").querySelector("[aria-pressed=true]")?.textContent === pressedShape;
  byId("shapes").replaceChildren(...shapes.map(({ name, width, height }) => {
    const onclick = () => {
      pressedShape = name;
      fill({ width, height });
    };
    if (isKept && name === pressedShape) onclick();
    const icon = styled(make("i"), { ratio: width / height });
    return make("button", { type: "button", title: `${width}×${height}`, onclick }, icon, name);
  }));
}

/** @param {Draft} draft */
const additionsOf = ({ order, image, references = [], controls = [] }) => [
  ...image ? ["the image"] : [],
  ...references.map((_, index) => `reference ${index + 1}`),
  ...(order.loras ?? []).map(({ name }) => `LoRA ${name}`),
  ...controls.map(({ name }) => `ControlNet ${name}`),
];

/** @param {ModelInfo} model */
export function adaptComposer(model) {
  const steps = [
    showAbilities, setLimits, setDefaults, offerShapes, adaptUploads, adaptSamplers, adaptHires,
    adaptPrompts, adaptInputImage, adaptReferences, adaptLoras, adaptControls,
  ];
  const before = additionsOf(readDraft());
  form.hidden = false;
  for (const adapt of steps) adapt(model);
  changed();
  const after = additionsOf(readDraft());
  const aside = before.filter((addition) => !after.includes(addition)).join(", ");
  if (aside) notify(`${SET_ASIDE} ${model.name} does not take them: ${aside}.`);
  else if (byId("notice-text").textContent?.startsWith(SET_ASIDE)) notify("");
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
  form.onsubmit = async (event) => {
    event.preventDefault();
    // Never with the model before the one that the picker shows.
    if (isSettled() || (await pickModel() && form.reportValidity())) onDraft(readDraft());
    else if (!isSettled()) byId("model").focus();
  };
  byId("random-seed").onclick = () => fill({ seed: "" });
}
