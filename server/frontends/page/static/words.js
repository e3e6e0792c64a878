// Figures as people read them.

const compactFormat = new Intl.NumberFormat("en", { notation: "compact" });

/** @param {string} number */
export const compact = (number) => compactFormat.format(Number(number));

/** @param {number} count */
export const bytes = (count) =>
  count < 1e9 ? `${Math.round(count / 1e6)} MB` : `${(count / 1e9).toFixed(1)} GB`;

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Those of the facts that are there, in a line that breaks only between them.
 * @param {unknown[]} list
 */
export const facts = (...list) =>
  list.filter(Boolean).map((fact) => String(fact).replaceAll(" ", "\u00a0")).join("\u00a0· ");

/** @param {RequestFields} request */
export const mainFacts = (request) => [
  request.seed && `seed ${request.seed}`,
  request.width && request.height && `${request.width}×${request.height}`,
  request.frames && counted(request.frames, "frame"),
  request.steps && counted(request.steps, "step"),
  request.hiresStrength && "hires fix",
  request.refinerStart && `refiner from ${request.refinerStart}`,
  request.maxTokens && counted(request.maxTokens, "token"),
];

/** @param {RequestFields} request */
export const rareFacts = ({ clipSkip, guidanceRescale, cacheInterval = 1, cacheThreshold }) => [
  clipSkip && `clip-skip=${clipSkip}`,
  guidanceRescale && `guidance-rescale=${guidanceRescale}`,
  cacheInterval > 1 && `cache-interval=${cacheInterval}`,
  cacheThreshold && `cache-threshold=${cacheThreshold}`,
];

/** @param {Work} work */
export const workFacts = ({ order, size, image, mask, references, controls, ...work }) => [
  ...mainFacts({ ...order, ...size }),
  order.frameRate && `${order.frameRate} fps`,
  order.guidance !== undefined && `guidance ${order.guidance}`,
  order.scheduler,
  image && `${mask ? "inpainted" : "from an image"} at strength ${order.strength}`,
  references?.length && counted(references.length, "reference"),
  ...(order.loras ?? []).map(({ name, scale }) => `LoRA ${name} ${scale}`),
  ...(controls ?? []).map(({ name, scale }) => `ControlNet ${name} ${scale}`),
  work.model,
  ...(work.approximations ?? []),
  ...rareFacts(order),
  work.seconds && `${work.seconds.toFixed(1)} s`,
];
