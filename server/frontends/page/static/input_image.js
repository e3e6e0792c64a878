// The image to start from, and its mask.

import { abilitiesOf } from "./abilities.js";
import { byId, setText } from "./dom.js";
import { changed, field, fill } from "./form.js";
import { editMask } from "./mask_editor.js";
import { chooseFiles, forEachFile, readUpload, sizeOf, sizeToMake } from "./uploads.js";
import { BlobImage } from "./work_view.js";

const addButton = byId("add-image");
const onlyMasked = byId("only-masked", HTMLInputElement);

let chosen = /** @type {Pick<Draft, "image" | "mask">} */ ({});
/** The same, but kept through a model that takes none. */
let given = chosen;
let model = /** @type {ModelInfo | null} */ (null);
let isExpected = false;

export const chosenInputImage = () => chosen;

/**
 * The image that a recipe lacks leaves the recipe's settings alone when it is added.
 * @param {boolean} isLacking
 */
export function expectImage(isLacking) {
  isExpected = isLacking;
}

/**
 * @param {Blob} [image]
 * @param {Blob} [mask]
 */
export function setInputImage(image, mask) {
  const isTaken = model && abilitiesOf(model).image;
  given = image ? { image, mask } : {};
  chosen = isTaken ? given : {};
  addButton.hidden = !isTaken || Boolean(image);
  byId("input-image").hidden = !chosen.image;
  byId("mask-fields").hidden = !chosen.mask;
  byId("hires-part").toggleAttribute("data-unused", Boolean(chosen.mask));
  const layers = [chosen.image, chosen.mask].flatMap((blob) => (blob ? [blob] : []));
  byId("input-thumbnail").replaceChildren(...layers.map((blob) => new BlobImage(blob, "")));
  setText(byId("paint-mask"), chosen.mask ? "Edit the mask" : "Paint a mask");
  // The field follows its default until it is edited.
  const strength = (!mask && model?.defaultStrength) || model?.defaultInpaintStrength;
  field("strength").defaultValue = String(strength ?? "");
  changed();
}

/**
 * @param {Blob} image
 * @param {Size} size What to make.
 */
export function startFrom(image, size) {
  if (!isExpected) {
    // Both would change what `size` means.
    onlyMasked.checked = byId("hires", HTMLInputElement).checked = false;
    fill(size);
  }
  isExpected = false;
  setInputImage(image);
  byId("paint-mask").focus({ preventScroll: true });
  byId("input-image").scrollIntoView({ block: "nearest" });
}

/** @param {File[]} files */
export const startFromFiles = (files) => forEachFile(files, async (file) => {
  if (file !== files[0]) throw new Error("a request starts from one image");
  const { blob, size } = await readUpload(file);
  startFrom(blob, sizeToMake(size));
});

/** The size is the masked area's with "Only the masked area", and otherwise the whole image's. */
async function offerSize() {
  const { width, height } = model?.defaults ?? {};
  if (onlyMasked.checked) fill({ width, height });
  else if (chosen.image) fill(sizeToMake(await sizeOf(chosen.image)));
}

/** @param {ModelInfo} served */
export function adaptInputImage(served) {
  model = served;
  setInputImage(given.image, given.mask);
}

addButton.onclick = byId("input-thumbnail").onclick = () => chooseFiles(startFromFiles);
onlyMasked.onchange = offerSize;

byId("remove-image").onclick = () => {
  setInputImage();
  addButton.focus();
};

byId("paint-mask").onclick = async () => {
  const { image, mask } = chosen;
  if (!image) return;
  setInputImage(image, await editMask(image, mask));
  if (chosen.mask || !onlyMasked.checked) return;
  onlyMasked.checked = false;
  await offerSize();
};
