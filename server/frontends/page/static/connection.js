// Keeps asking the server how it is, shows that in the header, and asks for a key if need be.

import { ApiError, getCluster, getModel, hasKey, setKey } from "./api.js";
import { byId, setText, sleep } from "./dom.js";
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

/**
 * @param {ModelInfo} model
 * @param {ClusterInfo} cluster
 */
function showModel(model, cluster) {
  document.title = `${model.name} · Tessera`;
  setText(byId("model-name"), model.name);
  setText(byId("model-facts"), facts(
    model.pipeline,
    `${compact(model.denoiserParameters)} parameters`,
    cluster.quantize === "fp8" && cluster.dtype !== "fp8"
      ? `${cluster.dtype} with fp8`
      : cluster.dtype,
    model.randomWeights && "random weights",
  ));
  if (!cluster.workers.some((worker) => worker.ready)) show("restarting");
  else show(cluster.runningImages + cluster.queuedImages > 0 ? "busy" : "ready");
}

/** @param {unknown} error */
function nullIfLoading(error) {
  if (error instanceof ApiError && error.status === 503) return null;
  throw error;
}

/**
 * Never returns. The model is asked for each time, as another server may have taken the address.
 * @param {(cluster: ClusterInfo, model: ModelInfo | null) => void} onNews
 */
export async function watchServer(onNews) {
  for (;;) {
    try {
      const [cluster, model] = await Promise.all([getCluster(), getModel().catch(nullIfLoading)]);
      if (model) showModel(model, cluster);
      else show("loading");
      onNews(cluster, model);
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
