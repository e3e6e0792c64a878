// All that the composer holds: a request's fields, and the files that go with them.

import { notify } from "./activity.js";
import { chosenControls, setControls } from "./controls.js";
import { readFields, replaceFields } from "./form.js";
import { chosenInputImage, expectImage, setInputImage } from "./input_image.js";
import { chosenLoras, setLoras } from "./loras.js";
import { currentModel, isOtherModel, pickModel } from "./models.js";
import { keepEmptyNegative, keptNegative } from "./prompts.js";
import { chosenReferences, setReferences } from "./references.js";

/** @returns {Draft} */
export function readDraft() {
  const order = { ...keptNegative(), ...readFields() };
  const loras = chosenLoras();
  if (loras.length) order.loras = loras;
  const files = { ...chosenInputImage(), references: chosenReferences() };
  return { model: currentModel()?.name, order, ...files, controls: chosenControls() };
}

/**
 * What it lacks takes its default, and what the current model has no use for is set aside.
 * @param {Draft} draft
 */
export function setDraft({ order, image, mask, references = [], controls = [] }) {
  replaceFields(order);
  keepEmptyNegative(order.negativePrompt === "");
  setInputImage(image, mask);
  expectImage(!image && order.strength !== undefined);
  setReferences(references);
  setLoras(order.loras ?? []);
  setControls(controls);
}

/**
 * Sets a draft with its model, if the server still has that. Resolves to whether it was set.
 * @param {Draft} draft
 */
export async function restoreDraft(draft) {
  const { model = "" } = draft;
  const name = currentModel()?.name;
  if (isOtherModel(model)) {
    const isOpen = await pickModel(model);
    notify(isOpen ? "" : `The settings were not restored, since ${model} was not opened.`, "error");
    if (!isOpen) return false;
  } else if (model && model !== name) {
    notify(`This server has no model ${model}, so the settings are now for ${name}.`);
  }
  setDraft(draft);
  return true;
}
