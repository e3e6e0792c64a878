#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "worker/models/layers/blocks.h"

namespace tessera::models {

// One stream's layers on either side of an attention whose queries and keys are normalised head by
// head and then rotated. Values are columns of tokens: [batch, tokens, 1, channels].
class AttentionProjections {
 public:
  struct Spec {
    int64_t heads = 0;
    int64_t head_size = 0;
    bool bias = true;
    double epsilon = 0;
    Tokens tokens = Tokens::kImage;
    bool per_pixel = true;
    nn::Linear::Sum sum = nn::Linear::Sum::kWhole;  // Of the output's product.
  };
  struct Scopes {
    std::vector<Weights> qkv;
    Weights query_norm;
    Weights key_norm;
    Weights out;
  };
  // Under diffusers' usual names, and those that it gives a second stream.
  static Scopes ScopesIn(const Weights& attention);
  static Scopes AddedScopesIn(const Weights& attention);

  AttentionProjections(const LayerFactory& factory, const Scopes& scopes, const Spec& spec);

  // Q, K and V side by side, written to `out` if that is given. For `rope` see NormaliseHeads.
  at::Tensor Qkv(const nn::Activations& x, const at::Tensor& rope, Step& step,
                 const at::Tensor& out = {}) const;
  at::Tensor Output(const at::Tensor& mixed, Step& step, const nn::Epilogue& epilogue) const {
    return out_->Forward(mixed, step, epilogue);
  }

  nn::Precision InputPrecision(const Step& step) const { return qkv_->InputPrecision(step); }
  // On this rank.
  int64_t qkv_channels() const { return 3 * own_channels_; }

 private:
  std::unique_ptr<nn::Linear> qkv_;
  at::Tensor query_weight_;
  at::Tensor key_weight_;
  std::unique_ptr<nn::Linear> out_;
  double epsilon_;
  int64_t own_channels_;
};

}  // namespace tessera::models
