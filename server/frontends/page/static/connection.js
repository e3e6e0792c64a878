// Keeps asking the server how it is, shows that in the header, and asks for a key if need be.

import { ApiError, getCluster, getDefaultModel, getModelList, hasKey, setKey } from "./api.js";
import { byId, setText, sleep } from "./dom.js";
import { currentModel, isModelLoading } from "./models.js";
import { compact, facts } from "./words.js";

const POLL_MS = 1000;
const STATES = {
  ready: "Ready",
  busy: "Working",
  loading: "Loading the model",
  restarting: "Restarting workers",
  locked: "Needs a key",
  gone: "Offline",
};

let quantize = "";

/**
 * @param {keyof STATES} state
 * @param {string} trouble
 */
function show(state, trouble = "") {
  document.body.dataset.state = state;
  setText(byId("status"), STATES[state]);
  setText(byId("trouble"), trouble);
  byId("trouble").hidden = !trouble;
  byId("key-form").hidden = state !== "locked";
  if (state !== "gone") byId("main").hidden = state === "locked";
}

async function askForKey() {
  const input = byId("key", HTMLInputElement);
  show("locked");
  byId("key-refusal").hidden = !hasKey();
  input.focus();
  await new Promise((done) => {
    byId("key-form").onsubmit = (event) => done(event.preventDefault());
  });
  setKey(input.value.trim());
  input.value = "";
}

export function showModelFacts() {
  const model = currentModel();
  if (!model) return;
  document.title = `${model.name} · Tessera`;
  setText(byId("model-name"), model.name);
  setText(byId("model-facts"), facts(
    model.pipeline,
    `${compact(model.denoiserParameters)} parameters`,
    quantize === "fp8" && model.dtype !== "fp8" ? `${model.dtype} with fp8` : model.dtype,
    model.randomWeights && "random weights",
  ));
}

/** @param {ClusterInfo} cluster Of a server that has loaded its default model. */
function showServing(cluster) {
  quantize = cluster.quantize;
  showModelFacts();
  if (!cluster.workers.some((worker) => worker.ready)) show("restarting");
  else if (isModelLoading()) show("loading");
  else show(cluster.runningImages + cluster.queuedImages > 0 ? "busy" : "ready");
}

/** @param {unknown} error */
function nullIfLoading(error) {
  if (error instanceof ApiError && error.status === 503) return null;
  throw error;
}

/**
 * Never returns. All is asked for each time, as another server may have taken the address.
 * @param {(cluster: ClusterInfo, list: ModelList | null, byDefault: ModelInfo | null) => void}
 *   onNews
 */
export async function watchServer(onNews) {
  for (;;) {
    try {
      const [cluster, list, byDefault] = await Promise.all([
        getCluster(), getModelList().catch(nullIfLoading), getDefaultModel().catch(nullIfLoading),
      ]);
      byId("main").hidden = false; // Before the composer asks for the focus.
      onNews(cluster, list, byDefault);
      if (byDefault) showServing(cluster);
      else show("loading");
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (error.status === 401) {
        await askForKey();
        continue;
      }
      const cause = error.status ? `cannot be used (${error.message})` : "does not answer";
      show("gone", `The server ${cause}. This page will carry on when it is back.`);
    }
    await sleep(POLL_MS);
    await new Promise(requestAnimationFrame); // Which waits while the tab is hidden.
  }
}
