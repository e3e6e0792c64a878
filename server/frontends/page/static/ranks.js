// The list of ranks, with each one's readiness, load and memory, and the queue below it.

import { byId, make, setText, styled } from "./dom.js";
import { parseMesh, rolesOf, teamOf } from "./layout.js";
import { bytes, facts } from "./words.js";

const SAMPLES = 24;
const GOLDEN_ANGLE = 137.5;

/**
 * Gives a rank its colour, the same wherever it appears.
 * @param {HTMLElement} element
 * @param {number} rank
 */
const coloured = (element, rank) => styled(element, { hue: (293 + rank * GOLDEN_ANGLE) % 360 });

/** @param {number} rank */
export const rankBadge = (rank) => coloured(make("b", { className: "badge" }, String(rank)), rank);

/** @param {number} rank */
function makeRow(rank) {
  /** @param {string} className */
  const part = (className) => make("span", { className });
  const parts = {
    device: part("device"),
    role: part("role quiet"),
    history: part("history"),
    load: part("load"),
    gauge: part("gauge"),
    memory: part("memory"),
    work: part("work quiet"),
  };
  parts.history.append(...Array.from({ length: SAMPLES }, () => make("i")));
  const item = coloured(make("li", {}, rankBadge(rank), ...Object.values(parts)), rank);
  return { item, ...parts };
}

let rows = /** @type {ReturnType<typeof makeRow>[]} */ ([]);

/**
 * @param {ReturnType<typeof makeRow>} row
 * @param {WorkerInfo} worker
 * @param {Mesh} mesh
 * @param {boolean} isElastic
 * @param {number} mostBytes What a full gauge stands for.
 */
function update(row, worker, mesh, isElastic, mostBytes) {
  const { reservedBytes = 0, weightBytes = 0, peakBytes = 0 } = worker.memory ?? {};
  const [reserved, weights, peak] = [reservedBytes, weightBytes, peakBytes].map(Number);
  row.item.classList.toggle("down", !worker.ready);
  setText(row.device, facts(worker.device, worker.host));
  setText(row.role, facts(...isElastic ? [teamOf(worker)] : rolesOf(worker, mesh)));
  setText(row.work, worker.model || "no model at work");
  setText(row.load, worker.ready ? `${Math.round(worker.load * 100)}% load` : "not ready");
  row.history.firstChild?.remove();
  row.history.append(styled(make("i"), { load: worker.load }));
  setText(row.memory, bytes(reserved));
  styled(row.gauge, { reserved: reserved / mostBytes, weights: weights / mostBytes });
  row.gauge.title = row.memory.title =
    `Memory: ${bytes(reserved)} now, ${bytes(weights)} of it weights; ${bytes(peak)} at its peak`;
}

/**
 * @param {ClusterInfo} cluster
 * @param {boolean} namesModels
 */
export function showRanks({ workers, layout, elastic, runningImages, queuedImages }, namesModels) {
  if (rows.length !== workers.length) {
    rows = workers.map(({ rank }) => makeRow(rank));
    byId("ranks").replaceChildren(...rows.map(({ item }) => item));
    // With one rank there is no split to see, so the panel folds and gives up its column.
    byId("ranks-panel", HTMLDetailsElement).open = workers.length > 1;
    byId("main").classList.toggle("many-ranks", workers.length > 1);
  }
  const mostBytes = Math.max(1, ...workers.map(({ memory }) => Number(memory?.peakBytes ?? 0)));
  const mesh = parseMesh(layout);
  workers.forEach((worker, index) => update(rows[index], worker, mesh, elastic, mostBytes));
  for (const { work } of rows) work.hidden = !namesModels;
  setText(byId("layout"), facts(layout || workers[0]?.device, elastic && "elastic"));
  setText(byId("queue"), facts(`${runningImages} running`, `${queuedImages} queued`));
}
