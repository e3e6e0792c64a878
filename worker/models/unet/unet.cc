#include "worker/models/unet/unet.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "worker/models/layers/blocks.h"
#include "worker/models/layers/transformer.h"
#include "worker/models/unet/time_embedder.h"

namespace tessera::models {
namespace {

constexpr const char* kDepthsKey = "transformer_layers_per_block";

// Two options need nothing. `upcast_attention`: attention scores are always fp32.
// `use_linear_projection`: channels-last, a 1x1 convolution is a linear layer.
void RefuseUnimplementedOptions(const Config& config) {
  config.RequireIfPresent({{"act_fn", R"("silu")"},
                           {"attention_type", R"("default")"},
                           {"center_input_sample", "false"},
                           {"conv_in_kernel", "3"},
                           {"conv_out_kernel", "3"},
                           {"cross_attention_norm", "null"},
                           {"downsample_type", R"("conv")"},
                           {"dual_cross_attention", "false"},
                           {"encoder_hid_dim", "null"},
                           {"encoder_hid_dim_type", "null"},
                           {"mid_block_scale_factor", "1"},
                           {"only_cross_attention", "false"},
                           {"resnet_out_scale_factor", "1"},
                           {"resnet_skip_time_act", "false"},
                           {"resnet_time_scale_shift", R"("default")"},
                           {"upsample_type", R"("conv")"}});
}

}  // namespace

nn::Network DescribeUnet(const Config& config, int64_t text_tokens, bool reads_image_prompts) {
  const bool reads_text = text_tokens > 0;
  config.Choice("_class_name", {reads_text ? "UNet2DConditionModel" : "UNet2DModel"});
  UnetBuilder builder(config, text_tokens, reads_image_prompts);
  nn::Network& network = builder.network();
  network.Add<ConvSegment>(
      "conv_in", {.in = network.input.channels, .out = builder.first_width(), .role = Role::kInput},
      {builder.first_width()});
  builder.AddDownPath();
  builder.AddMiddle();
  builder.AddUpPath();
  return network;
}

UnetBuilder::UnetBuilder(const Config& config, int64_t text_tokens, bool reads_image_prompts)
    : config_(config),
      text_tokens_(text_tokens),
      reads_image_prompts_(reads_image_prompts),
      groups_(config.Size("norm_num_groups", 32)),
      epsilon_(config.Get("norm_eps", 1e-5)),
      widths_(ReadBlockWidths(config, groups_)),
      layers_(config.Sizes("layers_per_block", widths_.size(), 2)),
      deepest_(static_cast<int>(widths_.size()) - 1),
      time_channels_(AddTimeEmbedder(network_, config, widths_[0])) {
  RefuseUnimplementedOptions(config);
  if (config.IsNull("norm_num_groups")) config.Refuse("norm_num_groups", "must not be null");
  network_.input = {config.Size("in_channels", reads_text() ? 4 : 3)};
  if (!reads_text()) {
    config.RequireIfPresent({{"time_cond_proj_dim", "null"}});
    return;
  }
  network_.conditioning[kTextConditioning] = {
      {text_tokens, config.Size("cross_attention_dim", 1280)}};
  config.RequireIfPresent({{"downsample_padding", "1"}});
}

void UnetBuilder::AddDownPath() {
  const std::vector<bool> attends = AttendingBlocks("down_block_types", "DownBlock2D");
  const auto depths = config_.NestedSizes(kDepthsKey, layers_, 1);
  const int64_t padding = config_.Get<int64_t>("downsample_padding", 1);
  if (padding != 0 && padding != 1) config_.Refuse("downsample_padding", "must be 0 or 1");
  skips_.push_back(network_.output_id());
  for (int level = 0; level <= deepest_; ++level) {
    const std::string block = absl::StrCat("down_blocks.", level);
    const int64_t width = widths_[level];
    for (int64_t layer = 0; layer < layers_[level]; ++layer) {
      AddResnet(absl::StrCat(block, ".resnets.", layer), width);
      if (attends[level])
        AddAttention(absl::StrCat(block, ".attentions.", layer), level, depths[level][layer],
                     groups_);
      skips_.push_back(network_.output_id());
    }
    if (level == deepest_) break;
    AddDownsampler(network_, block, /*pads_all_sides=*/padding == 1);
    skips_.push_back(network_.output_id());
  }
}

void UnetBuilder::AddMiddle() {
  if (config_.IsNull("mid_block_type")) return;
  AddResnet("mid_block.resnets.0", widths_.back());
  if (reads_text()) {
    const std::string plain = "UNetMidBlock2D";  // Here, that is the one resnet.
    if (config_.Choice("mid_block_type", {plain + "CrossAttn", plain}) == plain) return;
    AddAttention("mid_block.attentions.0", deepest_,
                 config_.NestedSizes(kDepthsKey, layers_, 1).back()[0], groups_);
  } else if (config_.Choice("mid_block_type", {"UNetMidBlock2D"});
             config_.Get("add_attention", true)) {
    AddAttention("mid_block.attentions.0", deepest_, 1,
                 config_.Size("attn_norm_num_groups", groups_));
  }
  AddResnet("mid_block.resnets.1", widths_.back());
}

void UnetBuilder::AddUpPath() {
  const std::vector<bool> attends = AttendingBlocks("up_block_types", "UpBlock2D");
  std::vector<int64_t> layers = layers_;
  for (int64_t& count : layers) ++count;
  std::vector<std::vector<int64_t>> depths;  // By level.
  if (const std::string key = absl::StrCat("reverse_", kDepthsKey); config_.Has(key)) {
    depths = config_.NestedSizes(key, {layers.rbegin(), layers.rend()}, 1);
    std::ranges::reverse(depths);
  } else {
    depths = config_.NestedSizes(kDepthsKey, layers, 1);
  }

  network_.residual_sites.resize(skips_.size());
  network_.residual_sites.push_back({.segment = network_.size(), .input = 0});
  for (int level = deepest_; level >= 0; --level) {
    const std::string block = absl::StrCat("up_blocks.", deepest_ - level);
    const int64_t width = widths_[level];
    for (int64_t layer = 0; layer < layers[level]; ++layer) {
      network_.residual_sites[skips_.size() - 1] = {.segment = network_.size(), .input = 1};
      AddResnet(absl::StrCat(block, ".resnets.", layer), width, skips_.back());
      skips_.pop_back();
      if (attends[deepest_ - level])
        AddAttention(absl::StrCat(block, ".attentions.", layer), level, depths[level][layer],
                     groups_);
    }
    if (level > 0) network_.Add<Upsampler>(block + ".upsamplers.0", {width}, {width, level - 1});
  }
  OutputHead::AddTo(
      network_, "",
      {{widths_[0], groups_, epsilon_}, config_.Size("out_channels", reads_text() ? 4 : 3)});
}

std::vector<bool> UnetBuilder::AttendingBlocks(const std::string& key,
                                               const std::string& plain_type) const {
  std::vector<bool> attends;
  for (const std::string& type : config_.Get<std::vector<std::string>>(key)) {
    attends.push_back(type == (reads_text() ? "CrossAttn" : "Attn") + plain_type);
    if (!attends.back() && type != plain_type) {
      config_.Refuse(key, absl::StrCat("has ", type, ", which is not implemented"));
    }
  }
  if (attends.size() != widths_.size())
    config_.Refuse(key, absl::StrCat("must list ", widths_.size(), " blocks"));
  return attends;
}

void UnetBuilder::AddResnet(const std::string& scope, int64_t out, std::optional<ValueId> skip) {
  std::vector<ValueId> inputs = {network_.output_id()};
  if (skip) inputs.push_back(*skip);
  int64_t in = 0;
  for (const ValueId id : inputs) in += network_.value(id).channels;
  network_.Add<Resnet>(scope, {in, out, time_channels_, groups_, epsilon_}, inputs,
                       {{out, network_.output().level}});
}

void UnetBuilder::AddAttention(const std::string& scope, int level, int64_t depth, int64_t groups) {
  const int64_t width = widths_[level];
  // With text, `attention_head_dim` is despite its name the number of heads. Without, it is their
  // size, and null means one head.
  const std::string key =
      config_.Has("num_attention_heads") ? "num_attention_heads" : "attention_head_dim";
  const int64_t number = config_.Sizes(key, widths_.size(), config_.IsNull(key) ? width : 8)[level];
  if (width % number != 0) config_.Refuse(key, absl::StrCat("must divide ", width));
  if (width % groups != 0)
    config_.Refuse("attn_norm_num_groups", absl::StrCat("must divide ", width));
  if (reads_text()) {
    AddSpatialTransformer(network_, scope,
                          {number, depth, groups, network_.text_channels(), reads_image_prompts_});
  } else {
    network_.Add<PixelAttention>(scope, {{width, groups, epsilon_}, width / number},
                                 network_.output());
  }
}

}  // namespace tessera::models
