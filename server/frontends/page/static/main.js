// Joins the parts of the page.

import { perform } from "./activity.js";
import { complete } from "./completion.js";
import { adaptComposer, startComposer } from "./composer.js";
import { watchServer } from "./connection.js";
import { byId } from "./dom.js";
import { startDropping } from "./drop.js";
import { invite } from "./examples.js";
import { restoreGallery } from "./gallery.js";
import { generate } from "./generation.js";
import { showRanks } from "./ranks.js";
import { showSplit } from "./split.js";
import { showWork } from "./stage.js";

/** @type {ModelInfo | null} */
let served = null;

/** @param {ModelInfo} model */
function adopt(model) {
  served = model;
  adaptComposer(model);
  invite(model);
  byId("gallery").hidden = model.task === "TASK_TEXT";
  if (model.task === "TASK_TEXT") showWork(null);
}

startDropping();
startComposer((draft) => {
  const model = served;
  if (!model) return;
  perform((signal) =>
    model.task === "TASK_TEXT" ? complete(draft.order, signal) : generate(model, draft, signal));
});

await restoreGallery();
watchServer((cluster, model) => {
  if (model && JSON.stringify(model) !== JSON.stringify(served)) adopt(model);
  showRanks(cluster);
  showSplit(cluster, served);
});
