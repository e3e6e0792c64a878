#include "worker/models/transformer.h"

#include <numeric>

#include <absl/strings/str_cat.h>

namespace tessera::models {
namespace {

class InputProjection final : public nn::Segment {
 public:
  using Spec = nn::GroupNorm::Spec;

  InputProjection(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : norm_(factory.MakeGroupNorm(weights.Scope("norm"), spec)),
        linear_(factory.MakeLinear(weights.Scope("proj_in"), {spec.channels, spec.channels})) {}

  at::Tensor Forward(const at::Tensor& x, const at::Tensor& /*skip*/, Step& step) const override {
    return linear_->Forward(norm_->Forward(x, step, {}), step);
  }

 private:
  std::unique_ptr<nn::GroupNorm> norm_;
  std::unique_ptr<nn::Linear> linear_;
};

class TransformerBlock final : public nn::Segment {
 public:
  struct Spec {
    int64_t heads = 0;
    int64_t head_size = 0;
    int64_t context_tokens = 0;
    int64_t context_channels = 0;
  };

  TransformerBlock(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : self_attention_(factory, weights.Scope("attn1"),
                        {.attention = {spec.heads, spec.head_size}, .qkv_bias = false}),
        context_tokens_(spec.context_tokens) {
    const int64_t width = spec.heads * spec.head_size;
    norm1_ = factory.MakeLayerNorm(weights.Scope("norm1"), {width});
    norm2_ = factory.MakeLayerNorm(weights.Scope("norm2"), {width});
    norm3_ = factory.MakeLayerNorm(weights.Scope("norm3"), {width});

    const Weights cross = weights.Scope("attn2");
    nn::Linear::Spec by_heads = {
        .in = width, .out = width, .bias = false, .role = Role::kExpanding, .units = spec.heads};
    query_ = factory.MakeLinear(cross.Scope("to_q"), by_heads);
    by_heads.in = spec.context_channels;
    by_heads.per_pixel = false;
    context_key_value_ =
        factory.MakeFusedLinear({cross.Scope("to_k"), cross.Scope("to_v")}, by_heads);
    cross_attention_ =
        factory.MakeAttention({spec.heads, spec.head_size, nn::Attention::Keys::kContext});
    cross_out_ = factory.MakeLinear(
        cross.Scope("to_out.0"),
        {.in = width, .out = width, .role = Role::kContracting, .units = spec.heads});

    // Any cut would do; these leave each part's width aligned for the GPU.
    const int64_t hidden = 4 * width;
    const int64_t units = std::gcd(hidden, 64);
    expand_ =
        factory.MakeLinear(weights.Scope("ff.net.0.proj"), {.in = width,
                                                            .out = 2 * hidden,
                                                            .activation = nn::Activation::kGeglu,
                                                            .role = Role::kExpanding,
                                                            .units = units});
    contract_ = factory.MakeLinear(
        weights.Scope("ff.net.2"),
        {.in = hidden, .out = width, .role = Role::kContracting, .units = units});
  }

  at::Tensor Remember(const at::Tensor& context, Step& step) const override {
    return context_key_value_->Forward(context, step).flatten(1);
  }

  at::Tensor Forward(const at::Tensor& x, const at::Tensor& /*skip*/, Step& step) const override {
    at::Tensor h = self_attention_.Forward(norm1_->Forward(x), step, {.residual = x});
    const at::Tensor text = step.memory.unflatten(1, {context_tokens_, -1});
    const at::Tensor query = query_->Forward(norm2_->Forward(h), step);
    h = cross_out_->Forward(cross_attention_->Forward(query, text, step), step, {.residual = h});
    return contract_->Forward(expand_->Forward(norm3_->Forward(h), step), step, {.residual = h});
  }

 private:
  SelfAttention self_attention_;
  int64_t context_tokens_;
  std::unique_ptr<nn::LayerNorm> norm1_, norm2_, norm3_;
  std::unique_ptr<nn::Linear> query_, context_key_value_, cross_out_, expand_, contract_;
  std::unique_ptr<nn::Attention> cross_attention_;
};

}  // namespace

SelfAttention::SelfAttention(const LayerFactory& factory, const Weights& weights, const Spec& spec)
    : attention_(factory.MakeAttention(spec.attention)) {
  const auto [q, k, v, out] = spec.names;
  const int64_t heads = spec.attention.heads;
  const int64_t width = heads * spec.attention.head_size;
  qkv_ = factory.MakeFusedLinear(
      {weights.Scope(q), weights.Scope(k), weights.Scope(v)},
      {.in = width, .out = width, .bias = spec.qkv_bias, .role = Role::kExpanding, .units = heads});
  out_ = factory.MakeLinear(
      weights.Scope(out), {.in = width, .out = width, .role = Role::kContracting, .units = heads});
}

at::Tensor SelfAttention::Forward(const at::Tensor& x, Step& step,
                                  const nn::Epilogue& epilogue) const {
  const at::Tensor qkv = qkv_->Forward(x, step);
  const int64_t width = qkv.size(-1) / 3;
  const at::Tensor mixed =
      attention_->Forward(qkv.narrow(-1, 0, width), qkv.narrow(-1, width, 2 * width), step);
  return out_->Forward(mixed, step, epilogue);
}

PixelAttention::PixelAttention(const LayerFactory& factory, const Weights& weights,
                               const Spec& spec)
    : norm_(factory.MakeGroupNorm(weights.Scope("group_norm"), spec.norm)),
      attention_(factory, weights, {.attention = {spec.heads, spec.norm.channels / spec.heads}}) {}

at::Tensor PixelAttention::Forward(const at::Tensor& x, const at::Tensor& /*skip*/,
                                   Step& step) const {
  return attention_.Forward(norm_->Forward(x, step, {}), step, {.residual = x});
}

void AddSpatialTransformer(nn::Network& network, const std::string& scope,
                           const SpatialTransformerSpec& spec) {
  constexpr double kNormEpsilon = 1e-6;  // Fixed in diffusers, whatever the UNet's `norm_eps`.
  const ValueId residual = network.output_id();
  const ValueShape value = network.output();
  const int64_t width = value.channels;
  network.Add<InputProjection>(scope, {width, spec.groups, kNormEpsilon}, value);
  for (int64_t block = 0; block < spec.depth; ++block) {
    network.Add<TransformerBlock>(
        absl::StrCat(scope, ".transformer_blocks.", block),
        {spec.heads, width / spec.heads, spec.context_tokens, spec.context_channels}, value);
  }
  network.Add<LinearSegment>(scope + ".proj_out", {width, width}, value, residual);
}

}  // namespace tessera::models
