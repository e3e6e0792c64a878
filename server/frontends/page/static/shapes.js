// The image sizes that are one press away.

const RATIOS = { Square: 1, Wide: 3 / 2, Tall: 2 / 3 };

/**
 * Sizes of about the default's area, which is what the model was trained on. None if they would
 * all be the same.
 * @param {Settings} defaults
 * @param {number} multiple
 */
export function shapesFor({ width, height }, multiple) {
  const unit = Math.ceil(32 / multiple) * multiple;
  /** @param {number} ratio */
  const side = (ratio) => Math.max(1, Math.round(Math.sqrt(width * height * ratio) / unit)) * unit;
  if (side(RATIOS.Wide) === side(RATIOS.Tall)) return [];
  return Object.entries(RATIOS).map(([name, ratio]) =>
    Math.sign(ratio - 1) === Math.sign(width - height)
      ? { name, width, height }
      : { name, width: side(ratio), height: side(1 / ratio) });
}
