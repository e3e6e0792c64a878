#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "worker/models/layers/blocks.h"

namespace tessera::models {

class ClipLayer;

// CLIP's text transformer.
class ClipTextEncoder {
 public:
  // What a model reads of it. The last layer's output is normalised, and the penultimate one's not.
  // kPooled alone is without a projection.
  enum class Use : uint8_t { kLastLayer, kPooled, kPenultimateLayer, kPenultimateLayerAndPooled };
  struct Spec {
    int64_t vocabulary = 0;
    int64_t positions = 0;
    int64_t channels = 0;
    int64_t hidden_channels = 0;
    int64_t heads = 0;
    int64_t layers = 0;
    double epsilon = 0;
    nn::Activation activation = nn::Activation::kQuickGelu;
    Use use = Use::kLastLayer;
    int64_t pooled_channels = 0;
    int64_t end_id = 0;  // As the configuration has it, which need not be the tokenizer's.

    static Spec Read(const Config& config, Use use);
    int64_t layers_read() const { return use == Use::kLastLayer ? layers : layers - 1; }
    int max_clip_skip() const { return static_cast<int>(layers_read()); }
  };

  struct Output {
    at::Tensor hidden;  // [1, tokens, channels].
    at::Tensor pooled;  // [1, pooled_channels]: one token's state.
  };

  // By position: what stands in place of a token's embedding, [channels], on the CPU.
  using LearnedVectors = std::map<int64_t, at::Tensor>;

  ClipTextEncoder(const LayerFactory& factory, const Weights& weights, const Spec& spec);
  ~ClipTextEncoder();

  // `clip_skip` takes `hidden` from so many layers earlier.
  Output Forward(const std::vector<int64_t>& ids, int clip_skip, Step& step,
                 const LearnedVectors& learned = {}) const;

 private:
  Spec spec_;
  at::Tensor token_embedding_;
  at::Tensor position_embedding_;
  std::vector<ClipLayer> layers_;
  std::unique_ptr<nn::LayerNorm> final_norm_;
  std::unique_ptr<nn::Linear> projection_;
};

}  // namespace tessera::models
