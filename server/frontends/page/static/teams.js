// Draws which ranks of an elastic layout share a step at the moment.

import { byId, make, styled } from "./dom.js";
import { rankBadge } from "./ranks.js";

/**
 * @param {ClusterInfo} cluster
 * @param {boolean} namesModels
 */
export function showTeams({ elastic, workers }, namesModels) {
  byId("teams").hidden = !elastic;
  const teams = /** @type {Map<string, WorkerInfo[]>} */ (new Map());
  for (const worker of elastic ? workers : []) {
    const key = worker.teamRanks.join() || `idle ${worker.rank}`;
    teams.set(key, [...teams.get(key) ?? [], worker]);
  }
  byId("teams").replaceChildren(...[...teams.values()].map((members) => {
    const [{ model, teamRanks }] = members;
    const isIdle = !teamRanks.length;
    const caption = isIdle ? "idle" : namesModels ? model : "working";
    const badges = make("span", { className: "stage" }, ...members.map((m) => rankBadge(m.rank)));
    const figure = make("figure", {}, badges, make("figcaption", {}, caption));
    figure.classList.toggle("idle", isIdle);
    return styled(figure, { size: members.length });
  }));
}
