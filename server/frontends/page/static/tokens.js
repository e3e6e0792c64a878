// Says how much of the text encoder's room each prompt takes, as it is typed.

import { isOffered } from "./abilities.js";
import { ApiError, countTokens } from "./api.js";
import { byId, setText, sleep } from "./dom.js";
import { field, onChange, readFields } from "./form.js";
import { currentModel, isModelLoaded } from "./models.js";

const PAUSE_MS = 250;
const RETRY_MS = 3000;

class TokenCounter {
  /** @param {"prompt" | "negativePrompt"} name */
  constructor(name) {
    this.name = name;
    this.output = byId(`${name}-tokens`);
    this.refusal = byId(`${name}-refusal`);
    this.asked = "";
    this.control = new AbortController();
  }

  update() {
    const { [this.name]: prompt, promptSyntax } = readFields();
    const request = { prompt, promptSyntax, model: currentModel()?.name };
    const asked = JSON.stringify([request, isModelLoaded()]);
    if (asked === this.asked) return;
    this.asked = asked;
    this.control.abort();
    this.control = new AbortController();
    const isCounted = prompt && isOffered(this.output) && isModelLoaded();
    if (isCounted) this.count(request, this.control.signal);
    else this.show(null);
  }

  /**
   * @param {RequestFields & {model?: string}} request
   * @param {AbortSignal} signal Aborted once the prompt has changed.
   */
  async count(request, signal) {
    for (await sleep(PAUSE_MS); !signal.aborted; await sleep(RETRY_MS)) {
      try {
        return this.show(await countTokens(request, signal));
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (signal.aborted) return;
        if (error.status === 400) return this.show(null, error.message);
        this.show(null);
      }
    }
  }

  /** @param {TokenCount | null} count */
  show(count, refusal = "") {
    const cut = count ? count.tokens - count.capacity : 0;
    const words = count ? `${count.tokens} / ${count.capacity} tokens` : "";
    setText(this.output, cut > 0 ? `${words}, ${cut} cut` : words);
    this.output.classList.toggle("over", cut > 0);
    setText(this.refusal, refusal);
  }
}

export function startTokenCounters() {
  for (const name of /** @type {const} */ (["prompt", "negativePrompt"])) {
    const counter = new TokenCounter(name);
    field(name).setAttribute("aria-describedby", `${name}-tokens ${name}-refusal`);
    onChange(() => counter.update());
  }
}
