#pragma once

#include <cstdint>
#include <memory>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

class Sinusoids {
 public:
  struct Spec {
    int64_t channels = 0;
    double frequency_shift = 0;
    bool cosine_first = true;
  };

  Sinusoids(const Spec& spec, at::Device device);
  // [...] to [..., channels], in fp32: half precision cannot hold the angles.
  at::Tensor operator()(const at::Tensor& values) const;

 private:
  at::Tensor frequencies_;
  bool cosine_first_;
};

class EmbeddingMlp {
 public:
  EmbeddingMlp(const nn::LayerFactory& factory, const nn::Weights& weights, int64_t in, int64_t out,
               nn::Activation activation = nn::Activation::kSilu, bool bias = true);
  at::Tensor Forward(const at::Tensor& x, nn::Step& step, const nn::Epilogue& epilogue) const;

 private:
  std::unique_ptr<nn::Linear> first_, second_;
};

}  // namespace tessera::models
