// The one request that is under way: its progress, its cancelling, and how it ended.

import { byId, setText } from "./dom.js";

const progress = byId("progress", HTMLProgressElement);

/**
 * @param {string} text
 * @param {number} [share] From 0 to 1, if it is known.
 */
export function showProgress(text, share) {
  setText(byId("activity-text"), text);
  if (share === undefined) progress.removeAttribute("value");
  else progress.value = share;
}

/**
 * @param {string} text Empty for no notice.
 * @param {"note" | "error"} kind
 * @param {() => void} [undo]
 */
export function notify(text, kind = "note", undo = undefined) {
  byId("notice").hidden = !text;
  byId("notice").dataset.kind = kind;
  byId("notice-text").textContent = text;
  byId("dismiss").onclick = () => notify("");
  byId("undo").hidden = !undo;
  byId("undo").onclick = () => {
    notify("");
    undo?.();
  };
}

export const isActive = () => !byId("activity").hidden;

/** @param {boolean} isOn */
function setActive(isOn) {
  if (document.activeElement === byId("cancel")) byId("generate").focus({ preventScroll: true });
  byId("activity").hidden = !isOn;
  // Not `disabled`, which would take the keyboard's focus away.
  byId("generate").setAttribute("aria-disabled", String(isOn));
}

/**
 * Does nothing while another request is under way.
 * @param {(signal: AbortSignal) => Promise<string[]>} request Resolves to the server's warnings.
 */
export async function perform(request) {
  if (isActive()) return;
  const control = new AbortController();
  byId("cancel").onclick = () => control.abort();
  document.onkeydown = (event) => {
    const isForDialog = event.isComposing || document.querySelector("dialog[open]");
    if (event.key === "Escape" && !isForDialog) control.abort();
  };
  notify("");
  showProgress("Starting");
  setActive(true);
  const warnings = request(control.signal);
  byId("stage").scrollIntoView({ block: "nearest" });
  try {
    notify((await warnings).join("\n"));
  } catch (error) {
    if (control.signal.aborted) notify("Cancelled.");
    else notify(/** @type {Error} */ (error).message, "error");
  } finally {
    setActive(false);
  }
}
