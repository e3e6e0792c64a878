// The model's many schedulers, SAMPLER[-SPACING], as two short lists.

import { byId } from "./dom.js";
import { field, onChange } from "./form.js";

const SPACINGS = ["karras", "exponential", "beta", "trailing"];
/** As web UIs call them. Any other goes by the server's name. */
const TITLES = new Map(Object.entries({
  "ddim": "DDIM",
  "ddpm": "DDPM",
  "deis": "DEIS",
  "dpmpp-2m": "DPM++ 2M",
  "dpmpp-2m-sde": "DPM++ 2M SDE",
  "dpmpp-3m-sde": "DPM++ 3M SDE",
  "dpmpp-sde": "DPM++ SDE",
  "euler": "Euler",
  "euler-ancestral": "Euler a",
  "heun": "Heun",
  "lcm": "LCM",
  "lms": "LMS",
  "pndm": "PNDM",
  "tcd": "TCD",
  "unipc": "UniPC",
}));

const scheduler = field("scheduler");
const samplerList = byId("sampler", HTMLSelectElement);
const spacingList = byId("spacing", HTMLSelectElement);

let names = /** @type {string[]} */ ([]);
/** The one that the last model was given, and the user's own, which that model may have lacked. */
let [given, own] = ["", ""];

/** @param {string} name */
function split(name) {
  const spacing = SPACINGS.find((one) => name.endsWith(`-${one}`)) ?? "";
  return { sampler: spacing ? name.slice(0, -spacing.length - 1) : name, spacing };
}

/** @param {string} spacing */
const nameWith = (spacing) => [samplerList.value, spacing].filter(Boolean).join("-");

/** @param {ModelInfo} model */
export function adaptSamplers({ schedulers, defaults }) {
  if (scheduler.value !== given) own = scheduler.value;
  names = schedulers;
  scheduler.replaceChildren(...names.map((name) => {
    const isDefault = name === defaults?.scheduler;
    return new Option(name, name, isDefault, isDefault);
  }));
  if (names.includes(own)) scheduler.value = own;
  given = scheduler.value;
  const samplers = [...new Set(names.map((name) => split(name).sampler))];
  samplerList.replaceChildren(...samplers.map((name) => new Option(TITLES.get(name) ?? name, name))
    .sort((one, other) => one.text.localeCompare(other.text)));
  byId("spacing-label").hidden = names.every((name) => !split(name).spacing);
}

// The spacing stays if the new sampler has it.
samplerList.oninput = spacingList.oninput = () => {
  const choices = [spacingList.value, "", ...SPACINGS].map(nameWith);
  scheduler.value = choices.find((name) => names.includes(name)) ?? "";
};

onChange(() => {
  const { sampler, spacing } = split(scheduler.value);
  samplerList.value = sampler;
  for (const option of spacingList.options) {
    option.disabled = !names.includes(nameWith(option.value));
  }
  spacingList.value = spacing;
});
