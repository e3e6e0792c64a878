// The chosen LoRAs and their scales.

import { abilitiesOf } from "./abilities.js";
import { getAdapters } from "./api.js";
import { byId, make, removeButton } from "./dom.js";
import { changed } from "./form.js";
import { pickName } from "./name_picker.js";
import { makeScale } from "./slider.js";

const addButton = byId("add-lora");

let rows = /** @type {{name: string, number: HTMLInputElement}[]} */ ([]);
/** Those that the model has no room for, kept for one that has. */
let aside = /** @type {Lora[]} */ ([]);
let most = 0;

/** @returns {Lora[]} */
export const chosenLoras = () =>
  rows.map(({ name, number }) => ({ name, scale: number.value ? number.valueAsNumber : 1 }));

/** @param {number} index */
function remove(index) {
  setLoras(chosenLoras().filter((_, other) => other !== index));
  addButton.focus();
}

/** @param {Lora[]} loras */
export function setLoras(loras) {
  const made = loras.slice(0, most).map(({ name, scale = 1 }, index) => {
    const { slider, number } = makeScale(name, `Scale of ${name}`, scale);
    const item = make("li", {}, slider, removeButton(name, () => remove(index)));
    return { name, number, item };
  });
  rows = made;
  aside = loras.slice(most);
  byId("lora-list").replaceChildren(...made.map(({ item }) => item));
  byId("lora-part").hidden = !rows.length;
  addButton.hidden = rows.length === most;
  changed();
}

/** @param {ModelInfo} model */
export function adaptLoras(model) {
  most = abilitiesOf(model).loras ? model.limits.maxLoras : 0;
  setLoras([...chosenLoras(), ...aside]);
}

addButton.onclick = async () => {
  /** @param {string} name */
  const isNew = (name) => rows.every((row) => row.name !== name);
  const names = getAdapters().then(({ loras }) => loras.filter(isNew));
  const name = await pickName("Add a LoRA", "LoRA", names);
  if (!name) return;
  setLoras([...chosenLoras(), { name }]);
  byId("lora-list").lastElementChild?.scrollIntoView({ block: "nearest" });
};
