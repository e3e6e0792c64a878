#pragma once

#include <cstdint>
#include <memory>

#include "worker/models/layers/transformer.h"

namespace tessera::models {

// A layer of CLIP's transformer, under transformers' names.
class ClipLayer {
 public:
  struct Spec {
    int64_t channels = 0;
    int64_t hidden_channels = 0;
    int64_t heads = 0;
    double epsilon = 0;
    nn::Activation activation = nn::Activation::kQuickGelu;
    nn::Attention::Keys keys = nn::Attention::Keys::kOwnPixels;
  };

  ClipLayer(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : norm1_(factory.MakeLayerNorm(weights.Scope("layer_norm1"), {spec.channels, spec.epsilon})),
        attention_(factory, weights.Scope("self_attn"),
                   {.attention = {spec.heads, spec.channels / spec.heads, spec.keys},
                    .names = {"q_proj", "k_proj", "v_proj", "out_proj"}}),
        norm2_(factory.MakeLayerNorm(weights.Scope("layer_norm2"), {spec.channels, spec.epsilon})),
        feed_forward_(factory, weights.Scope("mlp"),
                      {spec.channels, spec.hidden_channels, spec.activation, {"fc1", "fc2"}}) {}

  // x: [batch, tokens, channels].
  at::Tensor Forward(const at::Tensor& x, Step& step) const {
    const at::Tensor h = attention_.Forward(norm1_->Forward(x), step, {.residual = x});
    return feed_forward_.Forward(norm2_->Forward(h), step, {.residual = h});
  }

 private:
  std::unique_ptr<nn::LayerNorm> norm1_;
  SelfAttention attention_;
  std::unique_ptr<nn::LayerNorm> norm2_;
  FeedForward feed_forward_;
};

}  // namespace tessera::models
