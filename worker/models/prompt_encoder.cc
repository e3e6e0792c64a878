#include "worker/models/prompt_encoder.h"

namespace tessera::models {

PromptEncoder::TextOptions PromptEncoder::Options::ForText() const {
  // diffusers skips no layers for the negative prompt.
  TextOptions text = {is_negative ? 0 : request->clip_skip(), adapters, expands_words};
  std::erase_if(text.adapters,
                [](const auto& entry) { return !entry.first.starts_with("text_encoder"); });
  return text;
}

}  // namespace tessera::models
