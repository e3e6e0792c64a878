#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "worker/models/diffusion_model.h"
#include "worker/models/text_encoders/qwen3_encoder.h"
#include "worker/models/tokenizers/qwen_tokenizer.h"

namespace tessera::models {

// Qwen3's tokenizer with its encoder: the components "tokenizer" and "text_encoder".
class QwenTower {
 public:
  // `hidden_states` index transformers' output_hidden_states, from the end if they are negative.
  // Loads no weights, and adds the encoder to the model's parts. `width_key` is where the
  // transformer's configuration has the width of those states together.
  QwenTower(const weights::ModelSource& source, std::vector<int64_t> hidden_states,
            const std::string& width_key, DiffusionModel& model);
  // A copy that can encode.
  QwenTower Loaded(const at::TensorOptions& options, const nn::LayerFactory& factory) const;

  // The tokenizer may outlive this.
  const std::shared_ptr<const QwenTokenizer>& tokenizer() const { return tokenizer_; }
  // [1, length, channels]. The ids are padded to that length.
  at::Tensor Encode(std::vector<int64_t> ids, int64_t length) const;
  // Of a prompt in a chat of at most `max_tokens`, without the template's.
  PromptEncoder::TokenCount CountTokens(const std::string& prompt, bool thinking,
                                        int64_t max_tokens) const;

 private:
  std::shared_ptr<const QwenTokenizer> tokenizer_;
  Qwen3Encoder::Spec spec_;
  std::vector<int64_t> hidden_states_;
  CheckpointPtr weights_;
  std::shared_ptr<const Qwen3Encoder> encoder_;
};

}  // namespace tessera::models
