// The convolutional segments that UNets and VAEs share.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

using nn::LayerFactory;
using nn::Step;
using weights::Config;
using weights::Weights;

inline constexpr int64_t kRgbChannels = 3;

// Reads `block_out_channels`, and checks that `groups` norm groups divide each width.
std::vector<int64_t> ReadBlockWidths(const Config& config, int64_t groups);

// Refuses a text model's `vocab_size` if its tokenizer has ids beyond it.
void CheckVocabulary(const Config& config, int64_t vocabulary, int64_t largest_id);

// What `layer`, the running segment's modulation(), makes of the time embedding.
inline at::Tensor ModulationOf(const nn::Linear& layer, Step& step) {
  return step.modulation.defined() ? step.modulation
                                   : layer.Forward(step.embeddings.at(nn::kTimeEmbedding), step);
}

// A convolution alone: a network's first layer, or a downsampler.
class ConvSegment final : public nn::UnarySegment {
 public:
  using Spec = nn::Conv::Spec;

  ConvSegment(const LayerFactory& factory, const Weights& weights, const Spec& spec);
  at::Tensor Apply(const at::Tensor& x, Step& step) const override;

 private:
  std::unique_ptr<nn::Conv> conv_;
};

// Appends the strided convolution that ends `block`. It pads all sides, or only right and bottom.
void AddDownsampler(nn::Network& network, const std::string& block, bool pads_all_sides);

// A per-pixel projection, plus the second input if there is one.
class LinearSegment final : public nn::Segment {
 public:
  using Spec = nn::Linear::Spec;

  LinearSegment(const LayerFactory& factory, const Weights& weights, const Spec& spec);
  nn::Tensors Forward(const nn::Tensors& inputs, Step& step) const override;

 private:
  std::unique_ptr<nn::Linear> linear_;
};

class Upsampler final : public nn::UnarySegment {
 public:
  struct Spec {
    int64_t channels = 0;
  };

  Upsampler(const LayerFactory& factory, const Weights& weights, const Spec& spec);
  at::Tensor Apply(const at::Tensor& x, Step& step) const override;

 private:
  std::unique_ptr<nn::Conv> conv_;
};

// A second input's channels, a skip's, are appended to the first's, and count toward `in`.
class Resnet final : public nn::Segment {
 public:
  struct Spec {
    int64_t in = 0;
    int64_t out = 0;
    int64_t time_channels = 0;  // 0 where the network has no timestep.
    int64_t groups = 0;
    double epsilon = 0;
  };

  Resnet(const LayerFactory& factory, const Weights& weights, const Spec& spec);
  nn::Tensors Forward(const nn::Tensors& inputs, Step& step) const override;
  const nn::Linear* modulation() const override { return time_projection_.get(); }

 private:
  std::unique_ptr<nn::GroupNorm> norm1_;
  std::unique_ptr<nn::Conv> conv1_;
  std::unique_ptr<nn::GroupNorm> norm2_;
  std::unique_ptr<nn::Conv> conv2_;
  std::unique_ptr<nn::Linear> time_projection_;  // Null without a timestep.
  std::unique_ptr<nn::Linear> shortcut_;         // Null if the width stays.
};

// The group norm and SiLU before a network's last convolution, with that convolution.
class OutputHead final : public nn::UnarySegment {
 public:
  struct Spec {
    nn::GroupNorm::Spec norm;
    int64_t out = 0;
  };

  // Appends the head that a checkpoint has in the scopes PREFIXconv_norm_out and PREFIXconv_out.
  static void AddTo(nn::Network& network, const std::string& prefix, const Spec& spec);

  OutputHead(const LayerFactory& factory, const Weights& norm_weights, const Weights& conv_weights,
             const Spec& spec);
  at::Tensor Apply(const at::Tensor& x, Step& step) const override;

 private:
  std::unique_ptr<nn::GroupNorm> norm_;
  std::unique_ptr<nn::Conv> conv_;
};

}  // namespace tessera::models
