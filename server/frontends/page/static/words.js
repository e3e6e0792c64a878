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
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Those of the facts that are there, in a line that breaks only between them.
 * @param {unknown[]} list
 */
export const facts = (...list) =>
  list.filter(Boolean).map((fact) => String(fact).replaceAll(" ", "\u00a0")).join("\u00a0· ");

/** @param {Order} order */
export const mainFacts = (order) => [
  order.seed && `seed ${order.seed}`,
  order.width && order.height && `${order.width}×${order.height}`,
  order.frames && counted(order.frames, "frame"),
  order.steps && counted(order.steps, "step"),
  order.maxTokens && counted(order.maxTokens, "token"),
];
