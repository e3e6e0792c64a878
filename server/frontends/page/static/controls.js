// The chosen ControlNets, each with its image, its scale and the steps that it steers.

import { byId, make, removeButton } from "./dom.js";
import { changed, field, fill, onChange } from "./form.js";
import { chosenInputImage } from "./input_image.js";
import { makeScale } from "./slider.js";
import { chooseFiles, forEachFile, readUpload, sizeToMake } from "./uploads.js";
import { counted } from "./words.js";
import { BlobImage } from "./work_view.js";

const MOST_CONTROLS = 4;
const addButton = byId("add-control");

let names = /** @type {string[]} */ ([]);
/** Those that the model lacks, kept for one that has them. */
let aside = /** @type {Control[]} */ ([]);
let rows = /** @type {ReturnType<typeof makeRow>[]} */ ([]);

/** @param {number} share */
const shareInput = (share) => make("input", {
  type: "number", min: "0", max: "1", step: "any", required: true, value: String(share),
});

/**
 * @param {Control} control
 * @param {number} index
 */
function makeRow({ name, image, scale = 1, start = 0, end = 1, resize }, index) {
  const title = `ControlNet ${index + 1}`;
  const options = names.map((one) => new Option(one, one, false, one === name));
  const list = make("select", { ariaLabel: title }, ...options);
  if (!image) list.setCustomValidity("Choose an image for this ControlNet, or remove it.");
  const thumbnail = make("button", {
    type: "button",
    className: "thumbnail",
    ariaLabel: `Choose the image of ${title}`,
    onclick: () => chooseFiles((files) => forEachFile(files, (file) => putImage(index, file))),
  }, image ? new BlobImage(image, "") : "Choose image");
  const { slider, number } = makeScale("Scale", `Scale of ${title}`, scale);
  const [from, to] = [start, end].map(shareInput);
  const fit = make("select", {}, ...[...field("resize").children].map((o) => o.cloneNode(true)));
  fit.value = resize || "stretch";
  const item = make(
    "div",
    { ariaLabel: title },
    make("div", { className: "lead" }, thumbnail, make("div", {}, list, slider)),
    removeButton(title, () => remove(index)),
    make(
      "div",
      { className: "thirds" },
      make("label", {}, "Start", from),
      make("label", {}, "End", to),
      make("label", {}, "Fit", fit),
    ),
  );
  item.setAttribute("role", "group");
  /** @returns {Control} */
  const read = () => ({
    name: list.value,
    image,
    scale: Number(number.value),
    start: Number(from.value),
    end: Number(to.value),
    resize: fit.value,
  });
  return { item, thumbnail, to, read };
}

export const chosenControls = () => rows.map(({ read }) => read());

/** @param {Control[]} controls */
export function setControls(controls) {
  rows = controls.filter(({ name }) => names.includes(name)).slice(0, MOST_CONTROLS).map(makeRow);
  aside = controls.filter(({ name }) => !names.includes(name));
  byId("control-list").replaceChildren(...rows.map(({ item }) => item));
  byId("control-part").hidden = !rows.length;
  addButton.hidden = !names.length || rows.length === MOST_CONTROLS;
  changed();
}

/** @param {number} index */
function remove(index) {
  setControls(chosenControls().filter((_, other) => other !== index));
  addButton.focus();
}

/**
 * @param {number} index One past the last adds a ControlNet.
 * @param {File} file
 */
async function putImage(index, file) {
  const { blob, size } = await readUpload(file);
  const controls = chosenControls();
  const unused = names.find((name) => controls.every((control) => control.name !== name));
  const control = controls[index] ?? { name: unused ?? names[0] };
  // A row that comes without an image is a recipe's, which has its own size.
  const setsSize = index === 0 && (!controls.length || control.image);
  controls.splice(index, 1, { ...control, image: blob });
  setControls(controls);
  if (setsSize && !chosenInputImage().image) fill(sizeToMake(size));
  rows[index]?.thumbnail.focus();
}

/**
 * Each goes to the first ControlNet that lacks an image, or else to a new one.
 * @param {File[]} files
 */
export const addControlImages = (files) => forEachFile(files, (file) => {
  const waiting = chosenControls().findIndex(({ image }) => !image);
  if (waiting < 0 && rows.length === MOST_CONTROLS) {
    throw new Error(`a request takes ${counted(MOST_CONTROLS, "ControlNet")}`);
  }
  return putImage(waiting < 0 ? rows.length : waiting, file);
});

/** @param {ModelInfo} model */
export function adaptControls(model) {
  names = model.controlnets;
  setControls([...chosenControls(), ...aside]);
}

addButton.onclick = () => chooseFiles(addControlImages, { multiple: true });

onChange(() => {
  for (const { to, read } of rows) {
    const { start = 0, end = 1 } = read();
    to.setCustomValidity(start < end ? "" : "The end must come after the start.");
  }
});
