#include "worker/models/layers/blocks.h"

#include <utility>

#include <absl/strings/str_cat.h>

namespace tessera::models {

std::vector<int64_t> ReadBlockWidths(const Config& config, int64_t groups) {
  constexpr size_t kMaxBlocks = 12;
  const std::string key = "block_out_channels";
  const size_t blocks = config.Get<std::vector<int64_t>>(key).size();
  if (blocks == 0 || blocks > kMaxBlocks) {
    config.Refuse(key, absl::StrCat("must list from 1 to ", kMaxBlocks, " widths"));
  }
  std::vector<int64_t> widths = config.Sizes(key, blocks, 1);
  for (const int64_t width : widths) {
    if (width % groups != 0) config.Refuse("norm_num_groups", absl::StrCat("must divide ", width));
  }
  return widths;
}

void CheckVocabulary(const Config& config, int64_t vocabulary, int64_t largest_id) {
  if (largest_id < vocabulary) return;
  config.Refuse("vocab_size",
                absl::StrCat("is too small for its tokenizer, whose ids reach ", largest_id));
}

ConvSegment::ConvSegment(const LayerFactory& factory, const Weights& weights, const Spec& spec)
    : conv_(factory.MakeConv(weights, spec)) {}

at::Tensor ConvSegment::Apply(const at::Tensor& x, Step& step) const {
  return conv_->Forward(x, step);
}

void AddDownsampler(nn::Network& network, const std::string& block, bool pads_all_sides) {
  const int64_t width = network.output().channels;
  const int64_t before = pads_all_sides ? 1 : 0;
  network.Add<ConvSegment>(
      block + ".downsamplers.0.conv",
      {.in = width, .out = width, .stride = 2, .padding = {.top = before, .left = before}},
      {width, network.output().level + 1});
}

LinearSegment::LinearSegment(const LayerFactory& factory, const Weights& weights, const Spec& spec)
    : linear_(factory.MakeLinear(weights, spec)) {}

nn::Tensors LinearSegment::Forward(const nn::Tensors& inputs, Step& step) const {
  return {linear_->Forward(inputs[0], step,
                           {.residual = inputs.size() > 1 ? inputs[1] : at::Tensor()})};
}

Upsampler::Upsampler(const LayerFactory& factory, const Weights& weights, const Spec& spec)
    : conv_(factory.MakeConv(
          weights.Scope("conv"),
          {.in = spec.channels, .out = spec.channels, .input = nn::Conv::Input::kUpsampled})) {}

at::Tensor Upsampler::Apply(const at::Tensor& x, Step& step) const {
  return conv_->ForwardUpsampled(x, step.extent.AtLevel(step.level), step);
}

// From the first convolution to the second, the norm groups have nothing to do with each other.
Resnet::Resnet(const LayerFactory& factory, const Weights& weights, const Spec& spec) {
  norm1_ = factory.MakeGroupNorm(weights.Scope("norm1"), {spec.in, spec.groups, spec.epsilon});
  conv1_ = factory.MakeConv(weights.Scope("conv1"), {.in = spec.in,
                                                     .out = spec.out,
                                                     .role = Role::kExpanding,
                                                     .units = spec.groups,
                                                     .input = nn::Conv::Input::kNormalised});
  norm2_ = factory.MakeGroupNorm(weights.Scope("norm2"),
                                 {spec.out, spec.groups, spec.epsilon, Role::kInner});
  conv2_ = factory.MakeConv(weights.Scope("conv2"), {.in = spec.out,
                                                     .out = spec.out,
                                                     .role = Role::kContracting,
                                                     .units = spec.groups,
                                                     .input = nn::Conv::Input::kNormalised});
  if (spec.time_channels > 0) {
    time_projection_ = factory.MakeLinear(weights.Scope("time_emb_proj"), {.in = spec.time_channels,
                                                                           .out = spec.out,
                                                                           .role = Role::kExpanding,
                                                                           .units = spec.groups,
                                                                           .per_pixel = false});
  }
  if (spec.in != spec.out) {
    shortcut_ =
        factory.MakeLinear(weights.Scope("conv_shortcut"), {.in = spec.in, .out = spec.out});
  }
}

nn::Tensors Resnet::Forward(const nn::Tensors& inputs, Step& step) const {
  const at::Tensor& x = inputs[0];
  const nn::GroupNorm::Fused first = {.silu = true, .precision = conv1_->input_precision()};
  auto [input, normal] = inputs.size() > 1
                             ? norm1_->ForwardJoined(x, inputs[1], step, first)
                             : kernels::JoinedNorm{x, norm1_->Forward(x, step, first)};
  const at::Tensor time_bias =
      time_projection_ ? ModulationOf(*time_projection_, step) : at::Tensor();
  // Each value is let go as soon as it has been read, since a decoder's are large.
  nn::Activations h = conv1_->Forward(std::exchange(normal, {}), step);
  h = norm2_->Forward(h.values, step,
                      {.shift = time_bias, .silu = true, .precision = conv2_->input_precision()});
  return {
      conv2_->Forward(h, step, {.residual = shortcut_ ? shortcut_->Forward(input, step) : input})};
}

void OutputHead::AddTo(nn::Network& network, const std::string& prefix, const Spec& spec) {
  const auto build = [prefix, spec](const LayerFactory& factory, const Weights& weights) {
    return std::make_unique<OutputHead>(factory, weights.Scope(prefix + "conv_norm_out"),
                                        weights.Scope(prefix + "conv_out"), spec);
  };
  network.Add(prefix + "conv_out", {spec.out, network.output().level}, build);
}

OutputHead::OutputHead(const LayerFactory& factory, const Weights& norm_weights,
                       const Weights& conv_weights, const Spec& spec)
    : norm_(factory.MakeGroupNorm(norm_weights, spec.norm)),
      conv_(factory.MakeConv(conv_weights, {.in = spec.norm.channels, .out = spec.out})) {}

at::Tensor OutputHead::Apply(const at::Tensor& x, Step& step) const {
  return conv_->Forward(norm_->Forward(x, step, {.silu = true}), step);
}

}  // namespace tessera::models
