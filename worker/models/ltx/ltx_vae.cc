#include "worker/models/ltx/ltx_vae.h"

#include <string>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>

#include "worker/models/layers/blocks.h"

namespace tessera::models {
namespace {

constexpr int kLtxBlocks = 4;   // All but the first double a video's height, width and length.
constexpr int kPatchLevel = 2;  // The last convolution makes a square of pixels at each place.

at::Tensor NormAndSilu(const at::Tensor& x) {
  return kernels::Activate(kernels::RmsNorm(x, /*epsilon=*/1e-8), nn::Activation::kSilu);
}

// A 3x3x3 convolution that repeats a video's first and last frame, as a flat one over each three
// frames side by side. A frame comes out once the next has gone in, or the video ends.
class VideoConv {
 public:
  VideoConv(const LayerFactory& factory, const Weights& weights, int64_t in, int64_t out,
            Role role = Role::kPlain)
      : conv_(factory.MakeConv(weights.Scope("conv"),
                               {.in = kDepth * in, .out = out, .role = role, .depth = kDepth})),
        out_(out) {}

  at::Tensor Forward(const at::Tensor& x, Step& step) const {
    nn::History& history = *step.histories[0];
    at::Tensor& earlier = history.kept[this];
    if (x.size(0) == 0) return NoFrames(x);
    std::vector<at::Tensor> parts = {earlier.defined() ? earlier : x.slice(0, 0, 1), x};
    if (history.ends) parts.push_back(x.slice(0, -1));
    const at::Tensor frames = at::cat(parts);
    earlier = frames.slice(0, 1 - kDepth).clone();
    const int64_t count = frames.size(0) - (kDepth - 1);
    if (count == 0) return NoFrames(x);
    return conv_->Forward(at::cat({frames.narrow(0, 0, count), frames.narrow(0, 1, count),
                                   frames.narrow(0, 2, count)},
                                  3),
                          step);
  }

 private:
  static constexpr int64_t kDepth = 3;

  at::Tensor NoFrames(const at::Tensor& x) const {
    return x.new_empty({0, x.size(1), x.size(2), out_});
  }

  std::unique_ptr<nn::Conv> conv_;
  int64_t out_;
};

struct Widths {
  int64_t in = 0;
  int64_t out = 0;
};

// Undoes the latents' normalisation, channel by channel.
class VideoInput final : public nn::UnarySegment {
 public:
  VideoInput(const LayerFactory& factory, const Weights& weights, const Widths& spec)
      : mean_(factory.MakeTable(weights, "latents_mean", {spec.in})),
        deviation_(factory.MakeTable(weights, "latents_std", {spec.in})),
        conv_(factory, weights.Scope("decoder.conv_in"), spec.in, spec.out, Role::kInput) {}

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    return conv_.Forward(at::addcmul(mean_, x, deviation_), step);
  }

 private:
  at::Tensor mean_, deviation_;
  VideoConv conv_;
};

class VideoResnet final : public nn::UnarySegment {
 public:
  struct Spec : Widths {
    double epsilon = 0;
  };

  VideoResnet(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : conv1_(factory, weights.Scope("conv1"), spec.in, spec.out),
        conv2_(factory, weights.Scope("conv2"), spec.out, spec.out) {
    if (spec.in == spec.out) return;
    shortcut_norm_ = factory.MakeLayerNorm(weights.Scope("norm3"), {spec.in, spec.epsilon});
    shortcut_ = factory.MakeLinear(weights.Scope("conv_shortcut.conv"), {spec.in, spec.out});
  }

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    const at::Tensor h = conv2_.Forward(NormAndSilu(conv1_.Forward(NormAndSilu(x), step)), step);
    // The residuals wait for the frames that the convolutions hold back.
    at::Tensor& waiting = step.histories[0]->kept[this];
    at::Tensor residual = shortcut_ ? shortcut_->Forward(shortcut_norm_->Forward(x), step) : x;
    if (waiting.defined()) residual = at::cat({waiting, residual});
    waiting = residual.slice(0, h.size(0)).clone();
    return h.add_(residual.slice(0, 0, h.size(0)));
  }

 private:
  VideoConv conv1_, conv2_;
  std::unique_ptr<nn::LayerNorm> shortcut_norm_;
  std::unique_ptr<nn::Linear> shortcut_;  // Null if the width stays.
};

// Doubles all three sides, less the very first frame.
class VideoUpsampler final : public nn::UnarySegment {
 public:
  using Spec = int64_t;  // The channels.

  VideoUpsampler(const LayerFactory& factory, const Weights& weights, Spec channels)
      : conv_(factory, weights.Scope("conv"), channels, 8 * channels) {}

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    // [frames, height, width, channels, 2 frames, 2 rows, 2 columns].
    const at::Tensor cubes = conv_.Forward(x, step).unflatten(3, {x.size(3), 2, 2, 2});
    at::Tensor y = cubes.permute({0, 4, 1, 5, 2, 6, 3})
                       .reshape({2 * cubes.size(0), 2 * x.size(1), 2 * x.size(2), x.size(3)});
    at::Tensor& dropped = step.histories[0]->kept[this];
    if (dropped.defined() || y.size(0) == 0) return y;
    dropped = y.new_empty({0});
    return y.slice(0, 1);
  }

 private:
  VideoConv conv_;
};

class VideoOutput final : public nn::UnarySegment {
 public:
  using Spec = int64_t;  // The input's channels.

  VideoOutput(const LayerFactory& factory, const Weights& weights, Spec channels)
      : conv_(factory, weights, channels, kRgbChannels * kSide * kSide) {}

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    // [frames, height, width, colours, columns, rows]: diffusers has these squares transposed.
    const at::Tensor squares =
        conv_.Forward(NormAndSilu(x), step).unflatten(3, {kRgbChannels, kSide, kSide});
    return squares.permute({0, 1, 5, 2, 4, 3})
        .reshape({squares.size(0), kSide * x.size(1), kSide * x.size(2), kRgbChannels});
  }

 private:
  static constexpr int64_t kSide = 1 << kPatchLevel;

  VideoConv conv_;
};

}  // namespace

Autoencoder DescribeLtxVae(const Config& config) {
  config.Choice("_class_name", {"AutoencoderKLLTXVideo"});
  config.RequireIfPresent({{"timestep_conditioning", "false"},
                           {"decoder_causal", "false"},
                           {"decoder_inject_noise", "[false, false, false, false, false]"},
                           {"decoder_spatio_temporal_scaling", "[true, true, true, false]"},
                           {"out_channels", "3"},
                           {"patch_size", "4"},
                           {"patch_size_t", "1"},
                           {"spatial_compression_ratio", "32"},
                           {"spatio_temporal_scaling", "[true, true, true, false]"},
                           {"temporal_compression_ratio", "8"},
                           {"upsample_factor", "[1, 1, 1, 1]"},
                           {"upsample_residual", "[false, false, false, false]"}});
  // Both lists run from the pixels to the latents.
  const auto read = [&](const char* key, const std::vector<int64_t>& fallback) {
    return config.Has(key) ? config.Sizes(key, fallback.size(), 1) : fallback;
  };
  const std::vector<int64_t> widths = read("decoder_block_out_channels", {128, 256, 512, 512});
  const std::vector<int64_t> layers = read("decoder_layers_per_block", {4, 3, 3, 3, 4});
  const double epsilon = config.Get("resnet_norm_eps", 1e-6);

  nn::Network network;
  network.input = {config.Size("latent_channels", 128), kPatchLevel + kLtxBlocks - 1,
                   kLtxBlocks - 1};
  ValueShape value = network.input;
  const Widths first = {std::exchange(value.channels, widths.back()), widths.back()};
  network.Add("decoder.conv_in", value,
              [first](const LayerFactory& factory, const Weights& weights) {
                return std::make_unique<VideoInput>(factory, weights, first);
              });
  const auto add_resnet = [&](const std::string& scope, int64_t width) {
    const int64_t in = std::exchange(value.channels, width);
    network.Add<VideoResnet>(scope, {{in, width}, epsilon}, value);
  };
  const auto add_resnets = [&](const std::string& block, int64_t count) {
    for (int64_t i = 0; i < count; ++i)
      add_resnet(absl::StrCat(block, ".resnets.", i), value.channels);
  };
  add_resnets("decoder.mid_block", layers.back());
  for (int i = 0; i < kLtxBlocks; ++i) {
    const std::string block = absl::StrCat("decoder.up_blocks.", i);
    const int64_t width = widths[kLtxBlocks - 1 - i];
    if (width != value.channels) add_resnet(block + ".conv_in", width);
    if (i > 0) {
      value = {width, value.level - 1, value.time_level - 1};
      network.Add<VideoUpsampler>(block + ".upsamplers.0", width, value);
    }
    add_resnets(block, layers[kLtxBlocks - 1 - i]);
  }
  network.Add<VideoOutput>("decoder.conv_out", value.channels, {kRgbChannels});
  return {.decoder = network, .scaling_factor = config.Get("scaling_factor", 1.0)};
}

}  // namespace tessera::models
