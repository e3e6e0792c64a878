// A number with a slider beside it. The number holds the value, which may be finer than the
// slider's steps or beyond its ends.

import { make } from "./dom.js";
import { form, onChange } from "./form.js";

/** @param {Element} slider */
const partsOf = (slider) => [...slider.querySelectorAll("input")];

/** @param {Element} slider Holds a number's input and then a range's. */
function connect(slider) {
  const [number, range] = partsOf(slider);
  range.oninput = () => (number.value = range.value);
  range.ariaLabel = `${number.ariaLabel ?? slider.textContent?.trim()} slider`;
}

/**
 * For the scale of a LoRA or a ControlNet.
 * @param {string} text What shows.
 * @param {string} ariaLabel
 * @param {number} value
 */
export function makeScale(text, ariaLabel, value) {
  const number = make("input", { type: "number", step: "any", required: true, ariaLabel });
  number.value = String(value);
  const range = make("input", { type: "range", min: "0", max: "2", step: "0.05" });
  const label = make("label", {}, make("span", {}, text), number);
  const slider = make("div", { className: "slider" }, label, range);
  connect(slider);
  return { slider, number };
}

export function startSliders() {
  form.querySelectorAll(".slider").forEach(connect);
  onChange(() => {
    for (const [number, range] of [...form.querySelectorAll(".slider")].map(partsOf)) {
      if (number.value) range.value = number.value;
      range.disabled = range.closest("[data-unused]") !== null;
    }
  });
}
