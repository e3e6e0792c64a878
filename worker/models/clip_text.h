#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/models/blocks.h"

namespace tessera::models {

// CLIP's text transformer, as far as SDXL reads it.
class ClipTextEncoder {
 public:
  struct Spec {
    int64_t vocabulary = 0;
    int64_t positions = 0;
    int64_t channels = 0;
    int64_t hidden_channels = 0;
    int64_t heads = 0;
    int64_t layers = 0;
    double epsilon = 0;
    nn::Activation activation = nn::Activation::kQuickGelu;
    int64_t pooled_channels = 0;  // 0 for no pooled output, which also saves the last layer.

    static Spec Read(const Config& config, bool pooled);
  };

  struct Output {
    at::Tensor penultimate;  // [1, tokens, channels]: what enters the last layer.
    at::Tensor pooled;       // [1, pooled_channels]: the end token's state, projected.
  };

  ClipTextEncoder(const LayerFactory& factory, const Weights& weights, const Spec& spec);
  ~ClipTextEncoder();

  Output Forward(const std::vector<int64_t>& ids, int64_t end_position) const;

 private:
  class Layer;

  at::Tensor token_embedding_;
  at::Tensor position_embedding_;
  std::vector<Layer> layers_;  // All but the last.
  std::unique_ptr<Layer> last_layer_;
  std::unique_ptr<nn::LayerNorm> final_norm_;
  std::unique_ptr<nn::Linear> projection_;
};

}  // namespace tessera::models
