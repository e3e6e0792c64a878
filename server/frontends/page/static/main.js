// Joins the parts of the page.

import { perform } from "./activity.js";
import { complete } from "./completion.js";
import { adaptComposer, startComposer } from "./composer.js";
import { watchServer } from "./connection.js";
import { byId, setText } from "./dom.js";
import { invitationFor } from "./examples.js";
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
  setText(byId("invitation-text"), invitationFor(model));
  byId("gallery").hidden = model.task === "TASK_TEXT";
  if (model.task === "TASK_TEXT") showWork(null);
}

startComposer((request) => {
  const model = served;
  if (!model) return;
  perform((signal) =>
    model.task === "TASK_TEXT" ? complete(request, signal) : generate(model, request, signal));
});

await restoreGallery();
watchServer((cluster, model) => {
  if (model && JSON.stringify(model) !== JSON.stringify(served)) adopt(model);
  showRanks(cluster);
  showSplit(cluster, served);
});
