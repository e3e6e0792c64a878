// All that the composer holds: a request's fields, and the files that go with them.

import { chosenControls, setControls } from "./controls.js";
import { readFields, replaceFields } from "./form.js";
import { chosenInputImage, expectImage, setInputImage } from "./input_image.js";
import { chosenLoras, setLoras } from "./loras.js";
import { keepEmptyNegative, keptNegative } from "./prompts.js";
import { chosenReferences, setReferences } from "./references.js";

/** @returns {Draft} */
export function readDraft() {
  const order = { ...keptNegative(), ...readFields() };
  const loras = chosenLoras();
  if (loras.length) order.loras = loras;
  const files = { ...chosenInputImage(), references: chosenReferences() };
  return { order, ...files, controls: chosenControls() };
}

/**
 * What it lacks takes its default, and what the model has no use for is dropped.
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
