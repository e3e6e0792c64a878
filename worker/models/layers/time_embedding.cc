#include "worker/models/layers/time_embedding.h"

#include <cmath>
#include <optional>

#include "worker/models/layers/blocks.h"

namespace tessera::models {
Sinusoids::Sinusoids(const Spec& spec, at::Device device) : cosine_first_(spec.cosine_first) {
  const int64_t half = spec.channels / 2;
  const at::Tensor exponents = -std::log(10000.0) * at::arange(half, at::kFloat);
  frequencies_ = (exponents / (static_cast<double>(half) - spec.frequency_shift)).exp().to(device);
}

at::Tensor Sinusoids::operator()(const at::Tensor& values) const {
  const at::Tensor angles = values.unsqueeze(-1) * frequencies_;
  return cosine_first_ ? at::cat({angles.cos(), angles.sin()}, -1)
                       : at::cat({angles.sin(), angles.cos()}, -1);
}

EmbeddingMlp::EmbeddingMlp(const LayerFactory& factory, const Weights& weights, int64_t in,
                           int64_t out, nn::Activation activation, bool bias)
    : first_(factory.MakeLinear(weights.Scope("linear_1"),
                                {.in = in, .out = out, .bias = bias, .activation = activation})),
      second_(factory.MakeLinear(weights.Scope("linear_2"), {out, out, bias})) {}

at::Tensor EmbeddingMlp::Forward(const at::Tensor& x, Step& step,
                                 const nn::Epilogue& epilogue) const {
  return second_->Forward(first_->Forward(x, step), step, epilogue);
}

}  // namespace tessera::models
