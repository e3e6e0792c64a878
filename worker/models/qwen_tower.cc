#include "worker/models/qwen_tower.h"

#include <utility>

#include <absl/strings/str_cat.h>

#include "worker/models/layers/blocks.h"

namespace tessera::models {

QwenTower::QwenTower(const weights::ModelSource& source, std::vector<int64_t> hidden_states,
                     const std::string& width_key, DiffusionModel& model)
    : tokenizer_(std::make_shared<QwenTokenizer>(source.TokenizerFolder("tokenizer"))),
      hidden_states_(std::move(hidden_states)) {
  const Config config = source.ReadConfig("text_encoder");
  spec_ = Qwen3Encoder::Spec::Read(config);
  CheckVocabulary(config, spec_.vocabulary, tokenizer_->largest_id());
  for (int64_t& state : hidden_states_) {
    if (state < 0) state += spec_.layers + 1;
    if (state > spec_.layers)
      config.Refuse("num_hidden_layers",
                    absl::StrCat("must be at least ", state, " for this model"));
  }
  if (std::ssize(hidden_states_) * spec_.channels != model.denoiser.text_channels())
    source.ReadConfig("transformer").Refuse(width_key, "does not fit the text encoder's width");
  weights_ = source.OpenWeights("text_encoder");
  const Weights checked(weights_, at::kMeta);
  const Qwen3Encoder on_meta(LayerFactory(), checked, spec_, hidden_states_);
  model.parts["text_encoder"] = {weights_, checked.shapes_read()};
}

QwenTower QwenTower::Loaded(const at::TensorOptions& options, const LayerFactory& factory) const {
  QwenTower loaded = *this;
  loaded.encoder_ =
      std::make_shared<Qwen3Encoder>(factory, Weights(weights_, options), spec_, hidden_states_);
  loaded.weights_ = nullptr;  // So that the files are closed.
  return loaded;
}

at::Tensor QwenTower::Encode(std::vector<int64_t> ids, int64_t length) const {
  const int64_t unpadded = std::ssize(ids);
  ids.resize(length, tokenizer_->pad_token());
  Step step;
  return encoder_->Forward(ids, unpadded, step);
}

PromptEncoder::TokenCount QwenTower::CountTokens(const std::string& prompt, bool thinking,
                                                 int64_t max_tokens) const {
  const auto length = [&](const std::string& text) {
    return tokenizer_->EncodeChat(text, thinking, /*max_tokens=*/0).cut;
  };
  const int64_t of_template = length("");
  return {length(prompt) - of_template, max_tokens - of_template};
}

}  // namespace tessera::models
