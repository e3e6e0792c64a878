// Restores the recipe in an image file, and says what of it this server cannot follow.

import { abilitiesOf, isOffered } from "./abilities.js";
import { notify } from "./activity.js";
import { getAdapters, getRecipe } from "./api.js";
import { byId } from "./dom.js";
import { readDraft, restoreDraft, setDraft } from "./draft.js";
import { field, takes } from "./form.js";
import { currentModel, isSettled, pickModel } from "./models.js";
import { checkRoom } from "./uploads.js";

const LORA_TAG = / ?<(?:lora|lyco):([^<>:]*)[^<>]*>/gi;
const EMBEDDINGS_SETTING = /, TI(?: hashes)?: "([^"]*)"/;
/** For the other fields, JSON has a zero where the recipe has nothing. */
const MAY_BE_ZERO = ["negativePrompt", "guidance", "maskPadding", "maskBlur", "referenceScale"];
const NO_SUCH = "this server has none of that name";

/**
 * Whether a name is among them, as web UIs name files: without the folder or the extension.
 * @param {string[]} names
 */
function finderOf(names) {
  /** @param {string} name */
  const bare = (name) =>
    name.toLowerCase().split(/[/\\]/).pop()?.trim().replace(/\.safetensors$/, "");
  const known = new Set(names.map(bare));
  return (/** @type {string} */ name) => known.has(bare(name));
}

/**
 * Those of its values that the form has a field for.
 * @param {RequestFields} request
 * @param {string[]} leftOut Gets the others.
 * @returns {RequestFields}
 */
const fieldsOf = (request, leftOut) =>
  Object.fromEntries(Object.entries(request).filter(([name, value]) => {
    const input = field(name);
    if (!(input instanceof Element) || !input.name) return false;
    if (!value && !MAY_BE_ZERO.includes(name)) return false;
    if (isOffered(input) && takes(input, value)) return true;
    const words = name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
    const label = words[0].toUpperCase() + words.slice(1);
    if (value) leftOut.push(`${label}: this model does not take it`);
    return false;
  }));

/**
 * Keeps the LoRAs that the server has, in the list and in the prompt's tags.
 * @param {RequestFields} order
 * @param {string[]} available
 * @param {string[]} leftOut
 */
function dropMissingLoras(order, available, leftOut) {
  const has = finderOf(available);
  /** @param {string} name */
  const keeps = (name) => {
    if (!has(name)) leftOut.push(`LoRA ${name}: ${NO_SUCH}`);
    return has(name);
  };
  order.loras = order.loras?.filter(({ name }) => keeps(name));
  if (order.promptSyntax !== "webui") return;
  order.prompt = order.prompt?.replace(LORA_TAG, (tag, name) => (keeps(name) ? tag : ""));
}

/**
 * A prompt does not show which of its words were embeddings, but a web UI lists them.
 * @param {string} text
 * @param {string[]} available
 */
function missingEmbeddings(text, available) {
  const has = finderOf(available);
  const uses = EMBEDDINGS_SETTING.exec(text)?.[1].split(",") ?? [];
  return uses.map((use) => use.split(":")[0].trim()).filter((name) => name && !has(name))
    .map((name) => `Embedding ${name}: ${NO_SUCH}, so it is read as a word`);
}

/** @param {File} file */
async function restore(file) {
  checkRoom([file]);
  const [{ request, text, left_out: leftOut }, adapters] =
    await Promise.all([getRecipe(file, currentModel()?.name ?? ""), getAdapters()]);
  const before = readDraft();
  const isCurrent = isSettled() && request.model === before.model;
  const model = (isCurrent || await pickModel(request.model)) && currentModel();
  if (!model) throw new Error(`its model ${request.model} was not opened`);
  const order = { ...fieldsOf(request, leftOut), loras: request.loras };
  dropMissingLoras(order, abilitiesOf(model).loras ? adapters.loras : [], leftOut);
  leftOut.push(...missingEmbeddings(text, adapters.embeddings));
  const controls = request.controls?.map((control) => ({ ...control, image: undefined }));

  setDraft({ order, controls });
  const list = [...new Set(leftOut)].map((line) => `\n• ${line}`).join("");
  const ending = list ? `, except for:${list}` : ".";
  notify(`Restored the recipe of ${file.name}${ending}`, "note", () => restoreDraft(before));
  byId("generate").focus({ preventScroll: true });
}

/** @param {File} file */
export const restoreRecipe = (file) => restore(file).catch((error) =>
  notify(`Nothing was restored from ${file.name}: ${error.message}.`, "error"));
