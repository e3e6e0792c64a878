#include "worker/models/vae/vae.h"

#include <algorithm>
#include <string>

#include <absl/strings/str_cat.h>

#include "worker/models/layers/blocks.h"
#include "worker/models/layers/transformer.h"

namespace tessera::models {
namespace {

class VaeBuilder {
 public:
  explicit VaeBuilder(const Config& config)
      : config_(config),
        groups_(config.Size("norm_num_groups", 32)),
        widths_(ReadBlockWidths(config, groups_)),
        deepest_(static_cast<int>(widths_.size()) - 1),
        layers_(config.Size("layers_per_block", 1)),
        latent_(config.Size("latent_channels", 4)) {}

  nn::Network Encoder() const {
    RequireBlocks("down_block_types", "DownEncoderBlock2D");
    nn::Network network;
    network.input = {kRgbChannels};
    network.Add<ConvSegment>("encoder.conv_in", {kRgbChannels, widths_[0]}, {widths_[0]});
    for (int level = 0; level <= deepest_; ++level) {
      const std::string block = absl::StrCat("encoder.down_blocks.", level);
      AddResnets(network, block, layers_, widths_[level]);
      if (level < deepest_) AddDownsampler(network, block, /*pads_all_sides=*/false);
    }
    AddMiddle(network, "encoder.mid_block");
    OutputHead::AddTo(network, "encoder.", {{widths_.back(), groups_, kEpsilon}, 2 * latent_});
    if (config_.Get("use_quant_conv", true)) {
      network.Add<LinearSegment>("quant_conv", {2 * latent_, 2 * latent_}, network.output());
    }
    return network;
  }

  nn::Network Decoder() const {
    RequireBlocks("up_block_types", "UpDecoderBlock2D");
    nn::Network network;
    network.input = {latent_, deepest_};
    if (config_.Get("use_post_quant_conv", true)) {
      network.Add<LinearSegment>("post_quant_conv", {latent_, latent_}, network.input);
    }
    network.Add<ConvSegment>("decoder.conv_in",
                             {.in = latent_, .out = widths_.back(), .role = Role::kInput},
                             {widths_.back(), deepest_});
    AddMiddle(network, "decoder.mid_block");
    for (int level = deepest_; level >= 0; --level) {
      const std::string block = absl::StrCat("decoder.up_blocks.", deepest_ - level);
      const int64_t width = widths_[level];
      AddResnets(network, block, layers_ + 1, width);
      if (level > 0) network.Add<Upsampler>(block + ".upsamplers.0", {width}, {width, level - 1});
    }
    OutputHead::AddTo(network, "decoder.", {{widths_[0], groups_, kEpsilon}, kRgbChannels});
    return network;
  }

 private:
  static constexpr double kEpsilon = 1e-6;

  void RequireBlocks(const std::string& key, const std::string& type) const {
    const std::vector<std::string> types(widths_.size(), type);
    if (config_.Get(key, types) != types)
      config_.Refuse(key, "is not implemented (only " + type + ", one per width)");
  }

  void AddResnets(nn::Network& network, const std::string& block, int64_t end, int64_t out,
                  int64_t first = 0) const {
    for (int64_t layer = first; layer < end; ++layer) {
      const ValueShape input = network.output();
      network.Add<Resnet>(
          absl::StrCat(block, ".resnets.", layer),
          {.in = input.channels, .out = out, .groups = groups_, .epsilon = kEpsilon},
          {out, input.level});
    }
  }

  void AddMiddle(nn::Network& network, const std::string& block) const {
    AddResnets(network, block, 1, widths_.back());
    if (config_.Get("mid_block_add_attention", true)) {
      network.Add<PixelAttention>(block + ".attentions.0", {{widths_.back(), groups_, kEpsilon}},
                                  network.output());
    }
    AddResnets(network, block, 2, widths_.back(), /*first=*/1);
  }

  Config config_;
  int64_t groups_;
  std::vector<int64_t> widths_;
  int deepest_;
  int64_t layers_;
  int64_t latent_;
};

}  // namespace

Autoencoder DescribeVae(const Config& config) {
  const bool is_flux2 =
      config.Choice("_class_name", {"AutoencoderKL", "AutoencoderKLFlux2"}) != "AutoencoderKL";
  config.RequireIfPresent({{"act_fn", R"("silu")"},
                           {"in_channels", "3"},
                           {"out_channels", "3"},
                           {"decoder_block_out_channels", "null"},
                           {"patch_size", "[2,2]"},
                           {"latents_mean", "null"},
                           {"latents_std", "null"}});
  const double scaling_factor = config.Get("scaling_factor", 0.18215);
  if (scaling_factor <= 0) config.Refuse("scaling_factor", "must be above 0");
  const VaeBuilder builder(config);
  return {.decoder = builder.Decoder(),
          .encoder = builder.Encoder(),
          .scaling_factor = scaling_factor,
          .shift_factor = config.Get("shift_factor", 0.0),
          .batch_norm_epsilon =
              is_flux2 ? std::optional(config.Get("batch_norm_eps", 1e-4)) : std::nullopt,
          .overflows_fp16 = config.Get("force_upcast", true)};
}

Autoencoder DescribeStandardisedVae(const Config& config) {
  Autoencoder vae = DescribeVae(config.With("latents_mean", "null").With("latents_std", "null"));
  if (!config.Has("latents_mean") && !config.Has("latents_std")) return vae;
  const auto read = [&](const char* key) {
    auto values = config.Get<std::vector<double>>(key);
    if (std::ssize(values) != vae.latent().channels)
      config.Refuse(key, absl::StrCat("must list ", vae.latent().channels, " numbers"));
    return values;
  };
  vae.latents_mean = read("latents_mean");
  vae.latents_std = read("latents_std");
  if (std::ranges::min(vae.latents_std) <= 0) config.Refuse("latents_std", "must all be above 0");
  return vae;
}

}  // namespace tessera::models
