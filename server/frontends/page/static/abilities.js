// What the served model can do. A part of the page names what it is for in `data-needs`.

/** @param {ModelInfo} model */
export function abilitiesOf(model) {
  const { task, limits, readsText } = model;
  const isText = task === "TASK_TEXT";
  const image = model.defaultInpaintStrength !== undefined;
  const abilities = {
    text: isText,
    video: task === "TASK_VIDEO",
    diffusion: !isText,
    prompt: readsText || isText,
    diffusionPrompt: readsText && !isText,
    negativePrompt: readsText && model.cfgAbove !== undefined,
    clip: limits.maxClipSkip > 0,
    embeddings: model.takesEmbeddings,
    image,
    references: limits.maxReferences > 0,
    input: image || limits.maxReferences > 0,
    ipAdapter: model.referenceSide > 0,
    loras: model.takesLoras && !isText,
    controlnets: model.controlnets.length > 0,
    hires: task === "TASK_IMAGE" && !model.needsMask,
    refiner: model.hasRefiner,
    cacheInterval: limits.maxCacheInterval > 1,
    cacheThreshold: limits.maxCacheThreshold > 0,
  };
  const { clip, negativePrompt, cacheInterval, cacheThreshold } = abilities;
  return { ...abilities, advanced: clip || negativePrompt || cacheInterval || cacheThreshold };
}

/** @param {ModelInfo} model */
export function showAbilities(model) {
  const abilities = /** @type {Record<string, boolean>} */ (abilitiesOf(model));
  for (const part of document.querySelectorAll("[data-needs]")) {
    part.toggleAttribute("hidden", !abilities[part.getAttribute("data-needs") ?? ""]);
  }
}

/** @param {Element} part */
export const isOffered = (part) => !part.closest("[data-needs][hidden]");
