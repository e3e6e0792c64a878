// Joins the parts of the page.

import { isActive, perform } from "./activity.js";
import { complete } from "./completion.js";
import { adaptComposer, startComposer } from "./composer.js";
import { showModelFacts, watchServer } from "./connection.js";
import { byId } from "./dom.js";
import { startDropping } from "./drop.js";
import { invite } from "./examples.js";
import { restoreGallery, showChosenWork } from "./gallery.js";
import { generate } from "./generation.js";
import { currentModel, followModels, hasSeveralModels, startModels } from "./models.js";
import { showRanks } from "./ranks.js";
import { showSplit } from "./split.js";
import { showWork } from "./stage.js";
import { showTeams } from "./teams.js";

startModels((model) => {
  adaptComposer(model);
  invite(model);
  showModelFacts();
  const isText = model.task === "TASK_TEXT";
  if (isText === byId("gallery").hidden) return;
  byId("gallery").hidden = isText;
  if (isActive()) return; // What is forming stays on the stage.
  if (isText) showWork(null);
  else showChosenWork();
});
startDropping();
startComposer((draft) => {
  const model = currentModel();
  if (!model) return;
  perform((signal) =>
    model.task === "TASK_TEXT" ? complete(draft, signal) : generate(model, draft, signal));
});

await restoreGallery();
watchServer((cluster, list, byDefault) => {
  if (list && byDefault) followModels(list.models, byDefault);
  showRanks(cluster, hasSeveralModels());
  showSplit(cluster, currentModel());
  showTeams(cluster, hasSeveralModels());
});
