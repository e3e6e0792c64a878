// The server's HTTP routes. URLs are relative, so that a proxy may put a prefix before them.

const KEY_ITEM = "tessera-key";
const PATIENCE_MS = 8000;
const LOST = "The connection to the server was lost.";

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status HTTP's, or 0 where there was none.
   */
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

export const hasKey = () => sessionStorage.getItem(KEY_ITEM) !== null;

/** @param {string} key */
export const setKey = (key) => sessionStorage.setItem(KEY_ITEM, key);

/** @returns {never} */
function lose() {
  throw new ApiError(LOST);
}

/**
 * @param {string} route
 * @param {RequestInit} options
 */
async function call(route, options) {
  const headers = new Headers(options.headers);
  if (hasKey()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(KEY_ITEM)}`);
  const reply = await fetch(`api/${route}`, { ...options, headers, cache: "no-store" }).catch(lose);
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null); // A proxy's error is not JSON.
  throw new ApiError(body?.error?.message ?? `HTTP status ${reply.status}`, reply.status);
}

/** @param {string} route */
async function get(route) {
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), PATIENCE_MS);
  const reply = call(route, { signal: patience.signal }).then((r) => r.json().catch(lose));
  return reply.finally(() => clearTimeout(timer));
}

/** @returns {Promise<ModelInfo>} */
export const getDefaultModel = () => get("model");

/**
 * With no limit on its time, since the server may first have to open the model's files.
 * @param {string} model
 * @returns {Promise<ModelInfo>}
 */
export const getModel = async (model) =>
  (await call(`model?model=${encodeURIComponent(model)}`, {})).json().catch(lose);

/** @returns {Promise<ModelList>} */
export const getModelList = () => get("model-list");

/** @returns {Promise<ClusterInfo>} */
export const getCluster = () => get("cluster");

/** @returns {Promise<AdapterList>} */
export const getAdapters = () => get("adapters");

/**
 * @param {string} route
 * @param {object} request A blob goes as it is, and anything else as JSON.
 * @param {AbortSignal} [signal]
 */
function post(route, request, signal) {
  const isFile = request instanceof Blob;
  const headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  const body = isFile ? request : JSON.stringify(request);
  return call(route, { method: "POST", headers, body, signal });
}

/**
 * @param {RequestFields & {model?: string}} request
 * @param {AbortSignal} signal
 * @returns {Promise<TokenCount>}
 */
export const countTokens = async (request, signal) =>
  (await post("tokens", request, signal)).json().catch(lose);

/**
 * @param {Blob} image
 * @param {string} model What to read it for, if the server lacks the recipe's own.
 * @returns {Promise<Recipe>}
 */
export const getRecipe = async (image, model) =>
  (await post(`recipe?model=${encodeURIComponent(model)}`, image)).json().catch(lose);

/**
 * Yields the events of a call, and throws unless a summary ends them. EventSource cannot POST.
 * @param {"generate" | "complete"} route
 * @param {object} request
 * @param {AbortSignal} signal
 */
export async function* stream(route, request, signal) {
  const reply = await post(route, request, signal);
  const reader = (reply.body ?? lose()).pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let isComplete = false;
  for (;;) {
    const { done, value } = await reader.read().catch(lose);
    if (done) break;
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const event = JSON.parse(line.slice("data:".length));
      if (event.error) throw new ApiError(event.error.message);
      if (event.summary) isComplete = true;
      yield event;
    }
  }
  if (!isComplete) lose();
}
