#pragma once

#include <cstdint>
#include <vector>

#include "worker/nn/layer_factory.h"
#include "worker/weights/config.h"

namespace tessera::models {

// Qwen3 read for its hidden states, from the files of a Qwen3ForCausalLM or a Qwen3Model.
class Qwen3Encoder {
 public:
  struct Spec {
    int64_t vocabulary = 0;
    int64_t channels = 0;
    int64_t layers = 0;
    int64_t hidden_channels = 0;
    int64_t heads = 0;
    int64_t key_value_heads = 0;
    int64_t head_size = 0;
    double epsilon = 0;
    double rope_theta = 0;
    bool attention_bias = false;

    static Spec Read(const weights::Config& config);
  };

  // `hidden_states` index transformers' output_hidden_states: 0 is the embedding, i the output of
  // the first i layers, and `spec.layers` has the final norm too. Later layers are not read.
  Qwen3Encoder(const nn::LayerFactory& factory, const nn::Weights& weights, const Spec& spec,
               std::vector<int64_t> hidden_states);
  ~Qwen3Encoder();

  // Returns [1, ids.size(), hidden_states.size() * channels]: those states side by side. Only the
  // first `unpadded` ids, at least one, are keys. The others attend to all of those.
  at::Tensor Forward(const std::vector<int64_t>& ids, int64_t unpadded, nn::Step& step) const;

 private:
  class Layer;

  // [2, tokens, 1, head_size]: the cosines, and the sines with the first half negated.
  at::Tensor Rope(int64_t tokens) const;

  Spec spec_;
  std::vector<int64_t> hidden_states_;
  at::Tensor token_embedding_;
  at::Tensor final_norm_;  // Undefined unless the last state is wanted.
  std::vector<Layer> layers_;
};

}  // namespace tessera::models
