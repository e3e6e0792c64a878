#include "worker/models/unet.h"

#include <cmath>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>

#include "worker/models/blocks.h"
#include "worker/models/transformer.h"

namespace tessera::models {
namespace {

class Sinusoids {
 public:
  struct Spec {
    int64_t channels = 0;
    double frequency_shift = 0;
    bool cosine_first = true;
  };

  Sinusoids(const Spec& spec, at::Device device) : cosine_first_(spec.cosine_first) {
    const int64_t half = spec.channels / 2;
    const at::Tensor exponents = -std::log(10000.0) * at::arange(half, at::kFloat);
    frequencies_ =
        (exponents / (static_cast<double>(half) - spec.frequency_shift)).exp().to(device);
  }

  // [...] to [..., channels], in fp32: half precision cannot hold the angles.
  at::Tensor operator()(const at::Tensor& values) const {
    const at::Tensor angles = values.unsqueeze(-1) * frequencies_;
    return cosine_first_ ? at::cat({angles.cos(), angles.sin()}, -1)
                         : at::cat({angles.sin(), angles.cos()}, -1);
  }

 private:
  at::Tensor frequencies_;
  bool cosine_first_;
};

class EmbeddingMlp {
 public:
  EmbeddingMlp(const LayerFactory& factory, const Weights& weights, int64_t in, int64_t out)
      : first_(factory.MakeLinear(weights.Scope("linear_1"),
                                  {.in = in, .out = out, .activation = nn::Activation::kSilu})),
        second_(factory.MakeLinear(weights.Scope("linear_2"), {out, out})),
        dtype_(weights.options().dtype().toScalarType()) {}

  at::Tensor Forward(const at::Tensor& x, const nn::Epilogue& epilogue) const {
    Step step;
    return second_->Forward(first_->Forward(x.to(dtype_), step), step, epilogue);
  }

 private:
  std::unique_ptr<nn::Linear> first_, second_;
  at::ScalarType dtype_;
};

class TextTimeEmbedder final : public nn::TimeEmbedder {
 public:
  struct Spec {
    Sinusoids::Spec timestep;
    Sinusoids::Spec sizes;
    int64_t added_channels = 0;
    int64_t channels = 0;
  };

  TextTimeEmbedder(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : timestep_waves_(spec.timestep, weights.options().device()),
        size_waves_(spec.sizes, weights.options().device()),
        time_(factory, weights.Scope("time_embedding"), spec.timestep.channels, spec.channels),
        added_(factory, weights.Scope("add_embedding"), spec.added_channels, spec.channels) {}

  at::Tensor Remember(const at::Tensor& vector) const override {
    const at::Tensor pooled_text = vector.slice(1, 0, -kSizeConditions);
    const at::Tensor sizes = size_waves_(vector.slice(1, -kSizeConditions)).flatten(1);
    return added_.Forward(at::cat({pooled_text, sizes}, 1), {});
  }

  at::Tensor Forward(const at::Tensor& timesteps, const at::Tensor& memory) const override {
    return at::silu(time_.Forward(timestep_waves_(timesteps), {.residual = memory}));
  }

 private:
  Sinusoids timestep_waves_, size_waves_;
  EmbeddingMlp time_, added_;
};

void RefuseUnimplementedOptions(const Config& config) {
  config.Choice("_class_name", {"UNet2DConditionModel"});
  config.RequireIfPresent({{"act_fn", R"("silu")"},
                           {"attention_type", R"("default")"},
                           {"center_input_sample", "false"},
                           {"class_embed_type", "null"},
                           {"conv_in_kernel", "3"},
                           {"conv_out_kernel", "3"},
                           {"cross_attention_norm", "null"},
                           {"downsample_padding", "1"},
                           {"dual_cross_attention", "false"},
                           {"encoder_hid_dim", "null"},
                           {"encoder_hid_dim_type", "null"},
                           {"mid_block_scale_factor", "1"},
                           {"mid_block_type", R"("UNetMidBlock2DCrossAttn")"},
                           {"num_attention_heads", "null"},
                           {"num_class_embeds", "null"},
                           {"only_cross_attention", "false"},
                           {"resnet_out_scale_factor", "1"},
                           {"resnet_skip_time_act", "false"},
                           {"resnet_time_scale_shift", R"("default")"},
                           {"reverse_transformer_layers_per_block", "null"},
                           {"time_cond_proj_dim", "null"},
                           {"time_embedding_act_fn", "null"},
                           {"time_embedding_dim", "null"},
                           {"time_embedding_type", R"("positional")"},
                           {"timestep_post_act", "null"}});
  if (config.Get<std::string>("addition_embed_type", "") != "text_time") {
    config.Refuse("addition_embed_type", "is not implemented (only text_time)");
  }
  // Two options need nothing. `upcast_attention`: attention scores are always fp32.
  // `use_linear_projection`: channels-last, a 1x1 convolution is a linear layer.
}

// Which blocks of one side have transformers. `plain` is the type of those that have none.
std::vector<bool> ReadAttendingBlocks(const Config& config, const std::string& key, size_t blocks,
                                      const std::string& plain) {
  std::vector<bool> attends;
  for (const std::string& type : config.Get<std::vector<std::string>>(key)) {
    attends.push_back(type == "CrossAttn" + plain);
    if (!attends.back() && type != plain) {
      config.Refuse(key, absl::StrCat("has ", type, ", which is not implemented"));
    }
  }
  if (attends.size() != blocks) config.Refuse(key, absl::StrCat("must list ", blocks, " blocks"));
  return attends;
}

// Lays a UNet's segments out in order. A block's index on the way down is its level.
class UnetLayout {
 public:
  UnetLayout(const Config& config, int64_t context_tokens)
      : config_(config),
        groups_(config.Size("norm_num_groups", 32)),
        epsilon_(config.Get("norm_eps", 1e-5)),
        widths_(ReadBlockWidths(config, groups_)),
        layers_(config.Sizes("layers_per_block", widths_.size(), 2)),
        // Despite its name, this is the number of heads.
        heads_(config.Sizes("attention_head_dim", widths_.size(), 8)),
        depths_(config.Sizes("transformer_layers_per_block", widths_.size(), 1)),
        time_channels_(4 * widths_[0]),
        deepest_(static_cast<int>(widths_.size()) - 1) {
    network_.input = {config.Size("in_channels", 4)};
    network_.context_tokens = context_tokens;
    network_.context_channels = config.Size("cross_attention_dim", 1280);
    AddTimeEmbedder();
    AddDownPath();
    AddResnet("mid_block.resnets.0", widths_.back());
    AddTransformer("mid_block.attentions.0", deepest_);
    AddResnet("mid_block.resnets.1", widths_.back());
    AddUpPath();
    OutputHead::AddTo(network_, "",
                      {{widths_[0], groups_, epsilon_}, config.Size("out_channels", 4)});
  }

  const nn::Network& network() const { return network_; }

 private:
  void AddTimeEmbedder() {
    TextTimeEmbedder::Spec spec;
    spec.timestep = {widths_[0], config_.Get("freq_shift", 0.0),
                     config_.Get("flip_sin_to_cos", true)};
    spec.sizes = spec.timestep;
    spec.sizes.channels = config_.Size("addition_time_embed_dim", 0);
    spec.added_channels = config_.Size("projection_class_embeddings_input_dim", 0);
    spec.channels = time_channels_;
    network_.vector_size = spec.added_channels - kSizeConditions * (spec.sizes.channels - 1);
    network_.build_time_embedder = [spec](const LayerFactory& factory, const Weights& weights) {
      return std::make_unique<TextTimeEmbedder>(factory, weights, spec);
    };
  }

  void AddDownPath() {
    const std::vector<bool> attends =
        ReadAttendingBlocks(config_, "down_block_types", widths_.size(), "DownBlock2D");
    network_.Add<ConvSegment>(
        "conv_in", {.in = network_.input.channels, .out = widths_[0], .role = Role::kInput},
        {widths_[0]});
    skips_.push_back(network_.output_id());
    for (int level = 0; level <= deepest_; ++level) {
      const std::string block = absl::StrCat("down_blocks.", level);
      const int64_t width = widths_[level];
      for (int64_t layer = 0; layer < layers_[level]; ++layer) {
        AddResnet(absl::StrCat(block, ".resnets.", layer), width);
        if (attends[level]) AddTransformer(absl::StrCat(block, ".attentions.", layer), level);
        skips_.push_back(network_.output_id());
      }
      if (level == deepest_) break;
      network_.Add<ConvSegment>(block + ".downsamplers.0.conv",
                                {.in = width, .out = width, .stride = 2}, {width, level + 1});
      skips_.push_back(network_.output_id());
    }
  }

  void AddUpPath() {
    const std::vector<bool> attends =
        ReadAttendingBlocks(config_, "up_block_types", widths_.size(), "UpBlock2D");
    for (int level = deepest_; level >= 0; --level) {
      const std::string block = absl::StrCat("up_blocks.", deepest_ - level);
      const int64_t width = widths_[level];
      for (int64_t layer = 0; layer <= layers_[level]; ++layer) {
        AddResnet(absl::StrCat(block, ".resnets.", layer), width, skips_.back());
        skips_.pop_back();
        if (attends[deepest_ - level]) {
          AddTransformer(absl::StrCat(block, ".attentions.", layer), level);
        }
      }
      if (level > 0) network_.Add<Upsampler>(block + ".upsamplers.0", {width}, {width, level - 1});
    }
  }

  void AddResnet(const std::string& scope, int64_t out, ValueId skip = kNoValue) {
    const ValueShape input = network_.output();
    const int64_t in = input.channels + (skip == kNoValue ? 0 : network_.value(skip).channels);
    network_.Add<Resnet>(scope, {in, out, time_channels_, groups_, epsilon_}, {out, input.level},
                         skip);
  }

  void AddTransformer(const std::string& scope, int level) {
    if (widths_[level] % heads_[level] != 0) {
      config_.Refuse("attention_head_dim", absl::StrCat("must divide ", widths_[level]));
    }
    AddSpatialTransformer(network_, scope,
                          {heads_[level], depths_[level], groups_, network_.context_tokens,
                           network_.context_channels});
  }

  Config config_;
  int64_t groups_;
  double epsilon_;
  std::vector<int64_t> widths_, layers_, heads_, depths_;
  int64_t time_channels_;
  int deepest_;
  nn::Network network_;
  std::vector<ValueId> skips_;
};

}  // namespace

nn::Network DescribeUnet(const Config& config, int64_t context_tokens) {
  RefuseUnimplementedOptions(config);
  return UnetLayout(config, context_tokens).network();
}

}  // namespace tessera::models
