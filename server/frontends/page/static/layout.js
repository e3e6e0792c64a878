// What `--parallel` means for each rank. See docs/parallelism.md.

/**
 * @param {string} layout Such as "cfg=2,patch=2".
 * @returns {Mesh}
 */
export function parseMesh(layout) {
  const sizes = [...layout.matchAll(/(\w+)=(\d+)/g)].map(([, axis, size]) => [axis, Number(size)]);
  const unsplit = { replica: 1, cfg: 1, pipeline: 1, patch: 1, sequence: 1, tensor: 1 };
  return { ...unsplit, ...Object.fromEntries(sizes) };
}

/**
 * @param {WorkerInfo} worker
 * @returns {Mesh} Its position along each axis.
 */
export const placeOf = ({ replica, place }) =>
  ({ cfg: 0, pipeline: 0, patch: 0, sequence: 0, tensor: 0, ...place, replica });

/**
 * Each band's share of the height. A small image has fewer bands than there are ranks.
 * @param {number} ranks
 * @param {number} height
 * @param {number} multiple `ModelInfo.band_multiple`; 0 for equal bands.
 */
export function bandShares(ranks, height, multiple) {
  if (!multiple) return Array.from({ length: ranks }, () => 1 / ranks);
  const strips = Math.ceil(height / multiple);
  const length = Math.min(ranks, strips);
  /** @param {number} band */
  const top = (band) => Math.min(height, multiple * Math.floor((strips * band) / length));
  return Array.from({ length }, (_, band) => (top(band + 1) - top(band)) / height);
}

export const BRANCHES = ["with prompt", "without prompt"];

/**
 * @param {WorkerInfo} worker
 * @param {Mesh} mesh
 */
export function rolesOf(worker, mesh) {
  const place = placeOf(worker);
  return [
    mesh.replica > 1 && `replica ${place.replica + 1}`,
    mesh.cfg > 1 && BRANCHES[place.cfg],
    mesh.pipeline > 1 && `stage ${place.pipeline + 1}`,
    mesh.patch > 1 && `band ${place.patch + 1}`,
    mesh.sequence > 1 && `run ${place.sequence + 1}`,
    mesh.tensor > 1 && `slice ${place.tensor + 1}`,
  ];
}

/** @param {WorkerInfo} worker Of an elastic layout, whose teams are runs of ranks. */
export function teamOf({ teamRanks }) {
  if (teamRanks.length < 2) return teamRanks.length ? "alone" : "idle";
  return `team ${Math.min(...teamRanks)}–${Math.max(...teamRanks)}`;
}

/** @param {Mesh} mesh The widest. */
export const explainElastic = ({ replica, cfg, patch, sequence }) =>
  `${replica > 1 ? `In each of ${replica} replicas, the` : "The"} ranks regroup with the load. ` +
  `Up to ${cfg * patch * sequence} share a lone request, and under load each takes its own.`;

/**
 * @param {Mesh} mesh
 * @param {ModelInfo["task"]} [task]
 */
export function explain({ replica, cfg, pipeline, patch, sequence, tensor }, task) {
  const whole = task === "TASK_VIDEO" ? "video's sequence of tokens" : "image";
  const sentences = [
    replica > 1 && `${replica} replicas take different requests.`,
    cfg > 1 && "The two guidance branches run side by side.",
    patch > 1 && `The ${whole} is cut into ${patch} bands.`,
    sequence > 1 && `The tokens are cut into ${sequence} runs, traded for heads in attention.`,
    pipeline > 1 && `The layers run in ${pipeline} stages, one after another.`,
    tensor > 1 && `Each layer is cut into ${tensor} slices of heads and channels.`,
  ];
  return sentences.filter(Boolean).join(" ") || "One rank does all the work.";
}
