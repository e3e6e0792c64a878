#include "worker/models/layers/transformer.h"

#include <numeric>

#include <absl/strings/str_cat.h>

namespace tessera::models {
namespace {

class InputProjection final : public nn::UnarySegment {
 public:
  using Spec = nn::GroupNorm::Spec;

  InputProjection(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : norm_(factory.MakeGroupNorm(weights.Scope("norm"), spec)),
        linear_(factory.MakeLinear(weights.Scope("proj_in"), {spec.channels, spec.channels})) {}

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    return linear_->Forward(norm_->Forward(x, step, {}), step);
  }

 private:
  std::unique_ptr<nn::GroupNorm> norm_;
  std::unique_ptr<nn::Linear> linear_;
};

class TransformerBlock final : public nn::UnarySegment {
 public:
  using Spec = CrossAttention::Spec;

  TransformerBlock(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : norm1_(factory.MakeLayerNorm(weights.Scope("norm1"), {spec.width()})),
        self_attention_(factory, weights.Scope("attn1"),
                        {.attention = {spec.heads, spec.head_size}, .qkv_bias = false}),
        norm2_(factory.MakeLayerNorm(weights.Scope("norm2"), {spec.width()})),
        cross_attention_(factory, weights.Scope("attn2"), spec),
        norm3_(factory.MakeLayerNorm(weights.Scope("norm3"), {spec.width()})),
        feed_forward_(factory, weights.Scope("ff"),
                      {spec.width(), 4 * spec.width(), nn::Activation::kGeglu}) {}

  at::Tensor Precompute(const nn::Conditioning& conditioning, Step& step) const override {
    return cross_attention_.Precompute(conditioning, step);
  }

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    const auto beside = [&](const at::Tensor& h, const nn::LayerNorm& norm, const auto& module) {
      return module.Forward(norm.Forward(h, module.InputPrecision(step)), step, {.residual = h});
    };
    at::Tensor h = beside(x, *norm1_, self_attention_);
    h = beside(h, *norm2_, cross_attention_);
    return beside(h, *norm3_, feed_forward_);
  }

 private:
  std::unique_ptr<nn::LayerNorm> norm1_;
  SelfAttention self_attention_;
  std::unique_ptr<nn::LayerNorm> norm2_;
  CrossAttention cross_attention_;
  std::unique_ptr<nn::LayerNorm> norm3_;
  FeedForward feed_forward_;
};

}  // namespace

at::Tensor Attend(const nn::Attention& attention, const at::Tensor& qkv, Step& step) {
  const int64_t width = qkv.size(-1) / 3;
  return attention.Forward(qkv.narrow(-1, 0, width), qkv.narrow(-1, width, 2 * width),
                           /*key_bias=*/{}, step);
}

SelfAttention::SelfAttention(const LayerFactory& factory, const Weights& weights,
                             const Spec& spec) {
  const auto [q, k, v, out] = spec.names;
  const int64_t heads = spec.attention.heads;
  const int64_t width = heads * spec.attention.head_size;
  attention_ = factory.MakeAttention(spec.attention);
  qkv_ = factory.MakeFusedLinear({weights.Scope(q), weights.Scope(k), weights.Scope(v)},
                                 {.in = width,
                                  .out = width,
                                  .bias = spec.qkv_bias,
                                  .role = Role::kExpanding,
                                  .units = heads,
                                  .in_attention = true});
  if (spec.qk_norm_epsilon) {
    qk_norm_ = factory.MakeRmsNorm({weights.Scope("norm_q"), weights.Scope("norm_k")},
                                   {width, *spec.qk_norm_epsilon, heads});
  }
  out_ = factory.MakeLinear(weights.Scope(out), {.in = width,
                                                 .out = width,
                                                 .role = Role::kContracting,
                                                 .units = heads,
                                                 .in_attention = true});
}

at::Tensor SelfAttention::Forward(const nn::Activations& x, Step& step,
                                  const nn::Epilogue& epilogue, const at::Tensor& rope) const {
  const at::Tensor qkv = qkv_->Forward(x, step);
  if (qk_norm_) qk_norm_->Normalise(qkv.narrow(-1, 0, qkv.size(-1) / 3 * 2), {.rope = rope});
  return out_->Forward(Attend(*attention_, qkv, step), step, epilogue);
}

CrossAttention::CrossAttention(const LayerFactory& factory, const Weights& weights,
                               const Spec& spec) {
  const int64_t width = spec.width();
  nn::Linear::Spec by_heads = {.in = width,
                               .out = width,
                               .bias = spec.qkv_bias,
                               .role = Role::kExpanding,
                               .units = spec.heads,
                               .in_attention = true};
  query_ = factory.MakeLinear(weights.Scope("to_q"), by_heads);
  by_heads.in = spec.context_channels;
  by_heads.per_pixel = false;
  key_value_ = factory.MakeFusedLinear({weights.Scope("to_k"), weights.Scope("to_v")}, by_heads);
  if (spec.reads_image_prompts) {
    image_key_value_ =
        factory.MakeFusedLinear({weights.Scope("to_k_ip"), weights.Scope("to_v_ip")}, by_heads);
  }
  if (const std::optional<double> epsilon = spec.qk_norm_epsilon) {
    query_norm_ = factory.MakeRmsNorm({weights.Scope("norm_q")}, {width, *epsilon, spec.heads});
    key_norm_ = factory.MakeRmsNorm({weights.Scope("norm_k")},
                                    {width, *epsilon, spec.heads, /*per_pixel=*/false});
  }
  attention_ = factory.MakeAttention({spec.heads, spec.head_size, nn::Attention::Keys::kContext});
  out_ = factory.MakeLinear(weights.Scope("to_out.0"), {.in = width,
                                                        .out = width,
                                                        .role = Role::kContracting,
                                                        .units = spec.heads,
                                                        .in_attention = true});
}

at::Tensor CrossAttention::Precompute(const nn::Conditioning& conditioning, Step& step) const {
  at::Tensor key_value = key_value_->Forward(conditioning.at(kTextConditioning), step);
  if (key_norm_) key_norm_->Normalise(key_value.narrow(-1, 0, key_value.size(-1) / 2), {});
  if (!image_key_value_ || !conditioning.contains(kImagePrompt)) return key_value;
  const at::Tensor of_image = image_key_value_->Forward(conditioning.at(kImagePrompt), step);
  // Attention is linear in its values, so no step has to scale its result.
  const int64_t width = of_image.size(-1) / 2;
  of_image.narrow(-1, width, width).mul_(conditioning.at(kImagePromptScales).unsqueeze(-1));
  return at::cat({key_value, of_image}, 1);
}

at::Tensor CrossAttention::Forward(const nn::Activations& x, Step& step,
                                   const nn::Epilogue& epilogue,
                                   const at::Tensor& text_bias) const {
  const at::Tensor query = query_->Forward(x, step);
  if (query_norm_) query_norm_->Normalise(query, {});
  if (!image_key_value_ || !step.embeddings.contains(kImagePromptScales)) {
    return out_->Forward(attention_->Forward(query, step.precomputed, text_bias, step), step,
                         epilogue);
  }
  const int64_t text = step.precomputed.size(1) - step.embeddings.at(kImagePromptScales).size(1);
  const at::Tensor mixed =
      attention_->Forward(query, step.precomputed.slice(1, 0, text), text_bias, step);
  mixed.add_(attention_->Forward(query, step.precomputed.slice(1, text), /*key_bias=*/{}, step));
  return out_->Forward(mixed, step, epilogue);
}

FeedForward::FeedForward(const LayerFactory& factory, const std::vector<Weights>& expand,
                         const Weights& contract, const Spec& spec) {
  // Any cut would do; these leave each part's width aligned for the GPU.
  const int64_t units = std::gcd(spec.hidden_channels, 64);
  const int64_t halves = spec.activation == nn::Activation::kGeglu ? 2 : 1;
  expand_ = factory.MakeFusedLinear(expand, {.in = spec.channels,
                                             .out = halves * spec.hidden_channels,
                                             .bias = spec.bias,
                                             .activation = spec.activation,
                                             .role = Role::kExpanding,
                                             .units = units,
                                             .per_pixel = spec.per_pixel,
                                             .tokens = spec.tokens});
  contract_ = factory.MakeLinear(
      contract, {.in = spec.hidden_channels,
                 .out = spec.channels,
                 .bias = spec.bias && !spec.begins_sum,
                 .role = Role::kContracting,
                 .units = units,
                 .per_pixel = spec.per_pixel,
                 .tokens = spec.tokens,
                 .sum = spec.begins_sum ? nn::Linear::Sum::kBegins : nn::Linear::Sum::kWhole});
}

at::Tensor FeedForward::Forward(const nn::Activations& x, Step& step,
                                const nn::Epilogue& epilogue) const {
  return contract_->Forward(expand_->ForwardHidden(x, step, contract_->InputPrecision(step)), step,
                            epilogue);
}

PixelAttention::PixelAttention(const LayerFactory& factory, const Weights& weights,
                               const Spec& spec)
    : norm_(factory.MakeGroupNorm(weights.Scope("group_norm"), spec.norm)),
      attention_(factory, weights, {.attention = {spec.heads, spec.norm.channels / spec.heads}}) {}

at::Tensor PixelAttention::Apply(const at::Tensor& x, Step& step) const {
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
    network.Add<TransformerBlock>(absl::StrCat(scope, ".transformer_blocks.", block),
                                  {.heads = spec.heads,
                                   .head_size = width / spec.heads,
                                   .context_channels = spec.context_channels,
                                   .reads_image_prompts = spec.reads_image_prompts},
                                  value);
  }
  network.Add<LinearSegment>(scope + ".proj_out", {width, width}, {network.output_id(), residual},
                             {value});
}

}  // namespace tessera::models
