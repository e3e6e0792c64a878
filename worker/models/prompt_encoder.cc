#include "worker/models/prompt_encoder.h"

#include "common/prompt/request_prompts.h"

namespace tessera::models {

PromptEncoder::TextOptions PromptEncoder::Options::ForText() const {
  const bool is_webui = HasWebuiSyntax(*request);
  // diffusers skips no layers for the negative prompt.
  TextOptions text = {is_negative && !is_webui ? 0 : request->clip_skip(), adapters, expands_words,
                      is_webui, embeddings};
  std::erase_if(text.adapters,
                [](const auto& entry) { return !entry.first.starts_with("text_encoder"); });
  return text;
}

}  // namespace tessera::models
