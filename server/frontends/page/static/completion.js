// A request for text, which is shown as it comes.

import { showProgress } from "./activity.js";
import { stream } from "./api.js";
import { make } from "./dom.js";
import { showText, showTextFacts } from "./stage.js";
import { counted, facts } from "./words.js";

/**
 * @param {Draft} draft
 * @param {AbortSignal} signal
 */
export async function complete({ model, order: request }, signal) {
  const continuation = make("span", { id: "continuation" });
  const page = showText(make("span", { className: "quiet" }, request.prompt ?? ""), continuation);
  let tokens = 0;
  let warnings = /** @type {string[]} */ ([]);
  for await (const event of stream("complete", { ...request, model }, signal)) {
    const { piece, summary } = /** @type {CompleteResponse} */ (event);
    if (piece) {
      const isFollowing = page.scrollHeight - page.scrollTop - page.clientHeight < 8;
      continuation.append(piece.text);
      if (isFollowing) page.scrollTop = page.scrollHeight;
      tokens += 1;
      showProgress(counted(tokens, "token"), tokens / (request.maxTokens ?? tokens));
    }
    if (summary) {
      warnings = summary.warnings;
      showTextFacts({ model, order: { ...request, seed: summary.seed } }, facts(
        `seed ${summary.seed}`,
        counted(summary.completionTokens, "token"),
        `${(summary.completionTokens / summary.totalSeconds).toFixed(1)} a second`,
        summary.ending === "ENDING_LENGTH" && "cut at the limit",
        model,
      ));
    }
  }
  return warnings;
}
