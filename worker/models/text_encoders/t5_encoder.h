#pragma once

#include <cstdint>
#include <vector>

#include "worker/nn/layer_factory.h"
#include "worker/weights/config.h"

namespace tessera::models {

// The encoder of T5, or of T5 v1.1 with its gated GELU.
class T5Encoder {
 public:
  struct Spec {
    int64_t vocabulary = 0;
    int64_t channels = 0;
    int64_t hidden_channels = 0;
    int64_t heads = 0;
    int64_t head_size = 0;
    int64_t layers = 0;
    int64_t distance_buckets = 0;  // Half of them for each direction.
    int64_t max_distance = 0;      // Keys further away share the last bucket.
    double epsilon = 0;
    bool gated = false;

    static Spec Read(const weights::Config& config);
  };

  T5Encoder(const nn::LayerFactory& factory, const nn::Weights& weights, const Spec& spec);
  ~T5Encoder();

  // Returns [1, ids.size(), channels]. Only the first `attended` ids, at least one, are keys.
  //
  // diffusers' LTXPipeline gives T5 no mask: it pads the ids to its length with the tokenizer's
  // pad_token() and all of them are attended. Only the video transformer is told of the padding.
  at::Tensor Forward(const std::vector<int64_t>& ids, int64_t attended, nn::Step& step) const;

 private:
  class Layer;

  // [1, heads, queries, keys].
  at::Tensor PositionBias(int64_t queries, int64_t keys) const;

  Spec spec_;
  at::Tensor token_embedding_;
  at::Tensor bucket_bias_;  // [distance_buckets, heads], for every layer.
  at::Tensor final_norm_;
  std::vector<Layer> layers_;
};

}  // namespace tessera::models
