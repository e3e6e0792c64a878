// The two prompts: their syntax, their keys, and putting an embedding's name into one.

import { abilitiesOf } from "./abilities.js";
import { getAdapters } from "./api.js";
import { byId, setText } from "./dom.js";
import { changed, field, form, isInUse, onChange, readFields } from "./form.js";
import { pickName } from "./name_picker.js";

const negative = field("negativePrompt");
const NEGATIVE_PLACEHOLDER = negative.placeholder;

let cfgAbove = 0;
let hasClip = false;
let isSyntaxOwn = false;
let isEmptyKept = false;

/**
 * To SDXL, an empty negative prompt is not the same as none. A recipe's lasts until it is edited.
 * @param {boolean} isKept
 */
export function keepEmptyNegative(isKept) {
  isEmptyKept = isKept;
  negative.placeholder = isKept ? "The empty text, as in the recipe" : NEGATIVE_PLACEHOLDER;
}

export const keptNegative = () => (isEmptyKept && isInUse(negative) ? { negativePrompt: "" } : {});

/**
 * @param {HTMLInputElement} prompt
 * @param {string} where
 */
async function insertEmbedding(prompt, where) {
  const names = getAdapters().then(({ embeddings }) => embeddings);
  const name = await pickName(`Add an embedding to the ${where}`, "embedding", names);
  if (!name) return;
  const [start, end] = [prompt.selectionStart ?? 0, prompt.selectionEnd ?? 0];
  const last = prompt.value.charAt(start - 1);
  const before = /^[\s([]?$/.test(last) ? "" : last === "," ? " " : ", ";
  const after = /^[\s,:)\]]?$/.test(prompt.value.charAt(end)) ? "" : ", ";
  prompt.setRangeText(before + name + after, start, end, "end");
  prompt.focus();
  changed();
}

/** @param {ModelInfo} model */
export function adaptPrompts(model) {
  cfgAbove = model.cfgAbove ?? 0;
  field("prompt").placeholder = model.task === "TASK_TEXT" ? "Begin a text" : "Describe a scene";
  const syntax = field("promptSyntax");
  if (syntax.checked !== hasClip) isSyntaxOwn = true;
  hasClip = abilitiesOf(model).clip;
  if (!isSyntaxOwn) syntax.checked = hasClip;
}

for (const [name, where] of [["prompt", "prompt"], ["negativePrompt", "negative prompt"]]) {
  byId(`${name}-embedding`).onclick = () => insertEmbedding(field(name), where);
  field(name).onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
}
negative.oninput = () => keepEmptyNegative(false);

onChange(() => {
  const { promptSyntax, negativePrompt, guidance = Infinity } = readFields();
  byId("prompt-embedding").hidden = byId("negativePrompt-embedding").hidden = !promptSyntax;
  const gains = hasClip ? "(word:1.2), BREAK, any length" : "<lora:…> tags, but no weights";
  setText(byId("syntax-hint"), promptSyntax ? gains : "Brackets are plain text");
  const isIdle = negativePrompt && guidance <= cfgAbove;
  setText(byId("negative-hint"), isIdle ? `It counts only at a guidance above ${cfgAbove}.` : "");
});
