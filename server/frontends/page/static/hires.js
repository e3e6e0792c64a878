// Hires fix is asked for by a scale or by sides. An empty side shows what it becomes.

import { byId, setText } from "./dom.js";
import { field, isInUse, onChange, readFields } from "./form.js";

let multiple = 1;

/** @param {ModelInfo} model */
export function adaptHires(model) {
  multiple = model.limits.sizeMultiple;
}

onChange(() => {
  const toggle = byId("hires", HTMLInputElement);
  toggle.disabled = !isInUse(toggle);
  setText(byId("hires-hint"), toggle.disabled ? "is not for masks" : "");
  const { width = NaN, height = NaN, steps, hiresWidth, hiresHeight } = readFields();
  byId("hires-scale").toggleAttribute("data-unused", Boolean(hiresWidth || hiresHeight));
  let scale = field("hiresScale").valueAsNumber;
  if (hiresWidth) scale = hiresWidth / width;
  if (hiresHeight) scale = hiresHeight / height;
  // The 0.01 keeps a product that should be whole from falling just short.
  const scaled = (/** @type {number} */ side) =>
    String(Math.floor((side * scale + 0.01) / multiple) * multiple || "");
  field("hiresWidth").placeholder = scaled(width);
  field("hiresHeight").placeholder = scaled(height);
  field("hiresSteps").placeholder = String(steps ?? "");
});
