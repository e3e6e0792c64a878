#include "worker/models/vae.h"

#include <string>

#include <absl/strings/str_cat.h>

#include "worker/models/blocks.h"
#include "worker/models/transformer.h"

namespace tessera::models {
namespace {

constexpr double kEpsilon = 1e-6;
constexpr int64_t kRgbChannels = 3;

// One head over all the channels.
class PixelAttention final : public nn::Segment {
 public:
  using Spec = nn::GroupNorm::Spec;

  PixelAttention(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : norm_(factory.MakeGroupNorm(weights.Scope("group_norm"), spec)),
        attention_(factory, weights, {.attention = {1, spec.channels}}) {}

  at::Tensor Forward(const at::Tensor& x, const at::Tensor& /*skip*/, Step& step) const override {
    return attention_.Forward(norm_->Forward(x, step, {}), step, {.residual = x});
  }

 private:
  std::unique_ptr<nn::GroupNorm> norm_;
  SelfAttention attention_;
};

nn::Network DescribeNetwork(const Config& config) {
  const int64_t groups = config.Size("norm_num_groups", 32);
  const std::vector<int64_t> widths = ReadBlockWidths(config, groups);
  const std::vector<std::string> block_types(widths.size(), "UpDecoderBlock2D");
  if (config.Get("up_block_types", block_types) != block_types) {
    config.Refuse("up_block_types", "is not implemented (only UpDecoderBlock2D, one per width)");
  }
  const int deepest = static_cast<int>(widths.size()) - 1;
  const int64_t latent = config.Size("latent_channels", 4);

  nn::Network network;
  const auto add_resnet = [&](const std::string& scope, int64_t out) {
    const ValueShape input = network.output();
    network.Add<Resnet>(scope,
                        {.in = input.channels, .out = out, .groups = groups, .epsilon = kEpsilon},
                        {out, input.level});
  };
  network.input = {latent, deepest};
  if (config.Get("use_post_quant_conv", true)) {
    network.Add<LinearSegment>("post_quant_conv", {latent, latent}, network.input);
  }
  network.Add<ConvSegment>("decoder.conv_in",
                           {.in = latent, .out = widths.back(), .role = Role::kInput},
                           {widths.back(), deepest});
  add_resnet("decoder.mid_block.resnets.0", widths.back());
  if (config.Get("mid_block_add_attention", true)) {
    network.Add<PixelAttention>("decoder.mid_block.attentions.0", {widths.back(), groups, kEpsilon},
                                network.output());
  }
  add_resnet("decoder.mid_block.resnets.1", widths.back());
  for (int level = deepest; level >= 0; --level) {
    const std::string block = absl::StrCat("decoder.up_blocks.", deepest - level);
    const int64_t width = widths[level];
    for (int64_t layer = 0; layer <= config.Size("layers_per_block", 1); ++layer) {
      add_resnet(absl::StrCat(block, ".resnets.", layer), width);
    }
    if (level > 0) network.Add<Upsampler>(block + ".upsamplers.0", {width}, {width, level - 1});
  }
  OutputHead::AddTo(network, "decoder.", {{widths[0], groups, kEpsilon}, kRgbChannels});
  return network;
}

}  // namespace

VaeDecoder DescribeVaeDecoder(const Config& config) {
  config.Choice("_class_name", {"AutoencoderKL"});
  config.RequireIfPresent({{"act_fn", R"("silu")"},
                           {"out_channels", "3"},
                           {"shift_factor", "null"},
                           {"latents_mean", "null"},
                           {"latents_std", "null"}});
  const double scaling_factor = config.Get("scaling_factor", 0.18215);
  if (scaling_factor <= 0) config.Refuse("scaling_factor", "must be above 0");
  return {.network = DescribeNetwork(config),
          .scaling_factor = scaling_factor,
          .overflows_fp16 = config.Get("force_upcast", true)};
}

}  // namespace tessera::models
