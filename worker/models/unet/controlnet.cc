#include "worker/models/unet/controlnet.h"

#include <absl/strings/str_cat.h>

#include "worker/models/layers/blocks.h"
#include "worker/models/unet/unet.h"

namespace tessera::models {
namespace {

class ConvWithSilu final : public nn::UnarySegment {
 public:
  using Spec = nn::Conv::Spec;

  ConvWithSilu(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : conv_(factory.MakeConv(weights, spec)) {}

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    return at::silu(conv_->Forward(x, step));
  }

 private:
  std::unique_ptr<nn::Conv> conv_;
};

class HintedInput final : public nn::UnarySegment {
 public:
  using Spec = nn::Conv::Spec;

  HintedInput(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : conv_(factory.MakeConv(weights, spec)), latent_channels_(spec.in) {}

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    const at::Tensor latents = x.slice(3, 0, latent_channels_).contiguous();
    return conv_->Forward(latents, step, {.residual = step.OwnPart(x.slice(3, latent_channels_))});
  }

 private:
  std::unique_ptr<nn::Conv> conv_;
  int64_t latent_channels_;
};

nn::Network DescribeHintEmbedder(const Config& config, int levels, int64_t out) {
  const std::string key = "conditioning_embedding_out_channels";
  const std::vector<int64_t> widths =
      (config.Has(key) ? config : config.With(key, "[16, 32, 96, 256]")).Sizes(key, levels + 1, 1);
  const std::string scope = "controlnet_cond_embedding.";
  nn::Network network;
  network.input = {kRgbChannels};
  network.Add<ConvWithSilu>(scope + "conv_in", {kRgbChannels, widths[0]}, {widths[0]});
  for (int level = 0; level < levels; ++level) {
    const int64_t width = widths[level];
    network.Add<ConvWithSilu>(absl::StrCat(scope, "blocks.", 2 * level), {width, width},
                              {width, level});
    network.Add<ConvWithSilu>(absl::StrCat(scope, "blocks.", 2 * level + 1),
                              {.in = width, .out = widths[level + 1], .stride = 2},
                              {widths[level + 1], level + 1});
  }
  network.Add<ConvSegment>(scope + "conv_out", {widths.back(), out}, {out, levels});
  return network;
}

}  // namespace

ControlNet DescribeControlNet(const Config& config, const NetworkShape& unet,
                              const ValueShape& latent) {
  config.Choice("_class_name", {"ControlNetModel"});
  config.RequireIfPresent({{"conditioning_channels", "3"},
                           {"controlnet_conditioning_channel_order", R"("rgb")"},
                           {"global_pool_conditions", "false"},
                           {"num_control_type", "null"}});
  UnetBuilder builder(config, unet.text_tokens());
  nn::Network& network = builder.network();
  const auto require = [&](bool fits, const char* key) {
    if (!fits) config.Refuse(key, "does not fit the model's UNet: is it for another family?");
  };
  require(network.text_channels() == unet.text_channels(), "cross_attention_dim");
  for (const auto& [name, shape] : network.conditioning) {
    require(unet.conditioning.contains(name) && unet.conditioning.at(name) == shape,
            "addition_embed_type");
  }
  require(network.input.channels == latent.channels, "in_channels");

  const int64_t width = builder.first_width();
  network.input.channels += width;
  network.Add<HintedInput>("conv_in", {.in = latent.channels, .out = width, .role = Role::kInput},
                           {width});
  builder.AddDownPath();
  builder.AddMiddle();
  std::vector<ValueId> sources = builder.skips();
  sources.push_back(network.output_id());
  require(sources.size() == unet.residual_sites.size(), "block_out_channels");
  for (size_t i = 0; i < sources.size(); ++i) {
    const ValueShape value = network.value(sources[i]);
    require(value == unet.value(unet.ValueAt(unet.residual_sites[i])), "block_out_channels");
    const std::string scope = i + 1 < sources.size() ? absl::StrCat("controlnet_down_blocks.", i)
                                                     : "controlnet_mid_block";
    network.Add<LinearSegment>(scope, {value.channels, value.channels}, {sources[i]}, {value});
    network.residuals.push_back(network.output_id());
  }
  return {DescribeHintEmbedder(config, latent.level, width), network};
}

}  // namespace tessera::models
