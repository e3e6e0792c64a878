// Draws which rank computes what: a small copy of the image for each replica and guidance
// branch, cut into bands that name their ranks, and the same bands over the stage.

import { byId, make, setText, styled } from "./dom.js";
import { BRANCHES, bandShares, explain, explainElastic, parseMesh, placeOf } from "./layout.js";
import { drawWork } from "./work_view.js";
import { rankBadge } from "./ranks.js";

const state = {
  cluster: /** @type {ClusterInfo | null} */ (null),
  model: /** @type {ModelInfo | null} */ (null),
  work: /** @type {Work | null} */ (null),
  drawn: "",
};

/**
 * @param {WorkerInfo[]} workers
 * @param {keyof Mesh} axis
 * @returns {WorkerInfo[][]} By their position along it.
 */
function along(workers, axis) {
  const groups = /** @type {WorkerInfo[][]} */ ([]);
  for (const worker of workers) {
    const position = placeOf(worker)[axis];
    groups[position] = [...(groups[position] ?? []), worker];
  }
  return groups.filter(Boolean);
}

/**
 * @param {WorkerInfo[]} workers
 * @param {keyof Mesh} axis
 * @param {number[]} shares
 */
const drawBands = (workers, axis, shares) =>
  along(workers, axis).slice(0, shares.length).map((band, index) => {
    const stages = along(band, "pipeline").map((stage) =>
      make("span", { className: "stage" }, ...stage.map(({ rank }) => rankBadge(rank))));
    const team = make("span", { className: "team" }, ...stages);
    return styled(make("div", { className: "band" }, team), { share: shares[index] });
  });

function draw() {
  const { cluster, model, work } = state;
  if (!cluster) return;
  const { workers, layout } = cluster;
  const { width, height } = work?.order ?? model?.defaults ?? {};
  const mesh = parseMesh(layout);
  byId("split").hidden = cluster.elastic;
  if (cluster.elastic) { // No one split holds for an image, and teams.js draws the present ones.
    state.drawn = "";
    byId("split").replaceChildren();
    byId("bands").replaceChildren();
    return setText(byId("split-words"), explainElastic(mesh));
  }
  const axis = mesh.sequence > 1 ? "sequence" : "patch";
  const shares = bandShares(mesh[axis], height || 1, model?.bandMultiple ?? 0);
  const ratio = width && height ? width / height : 3;
  const drawing = JSON.stringify([layout, workers.map(placeOf), shares, ratio, model?.task]);
  if (drawing === state.drawn) return;
  state.drawn = drawing;

  const replicas = along(workers, "replica");
  const figures = replicas.flatMap((replica, number) =>
    along(replica, "cfg").map((branch, index) => {
      const names = [mesh.replica > 1 && `replica ${number + 1}`, mesh.cfg > 1 && BRANCHES[index]];
      const view = make("div", { className: "view" });
      const copy = make("div", { className: "copy" }, view, ...drawBands(branch, axis, shares));
      const caption = make("figcaption", {}, names.filter(Boolean).join(", "));
      drawWork(view, work, { isStill: true });
      return make("figure", {}, styled(copy, { ratio }), caption);
    }));
  byId("split").replaceChildren(...figures);
  setText(byId("split-words"), explain(mesh, model?.task));

  // Any replica may have made the image, so ranks are named only where there is one.
  const isBanded = shares.length > 1 && model?.task === "TASK_IMAGE";
  const bands = isBanded ? drawBands(replicas[0] ?? [], axis, shares) : [];
  if (mesh.replica > 1) bands.forEach((band) => band.replaceChildren());
  byId("bands").replaceChildren(...bands);
}

/**
 * @param {ClusterInfo} cluster
 * @param {ModelInfo | null} model
 */
export function showSplit(cluster, model) {
  Object.assign(state, { cluster, model });
  draw();
}

/** @param {Work | null} work */
export function showWorkInSplit(work) {
  state.work = work;
  for (const view of byId("split").querySelectorAll(".view")) {
    drawWork(/** @type {HTMLElement} */ (view), work, { isStill: true });
  }
  draw();
}
