#include "worker/models/text_encoders/qwen3_encoder.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "worker/kernels/aten_ops.h"
#include "worker/weights/model_error.h"

namespace tessera::models {
namespace {

at::Tensor Qwen3Norm(const at::Tensor& x, const at::Tensor& scale, double epsilon) {
  return scale * kernels::RmsNorm(x, epsilon);
}

// A Qwen3ForCausalLM has its parameters under "model", and a Qwen3Model has them bare. Returns that
// scope, and the embedding.
std::pair<nn::Weights, at::Tensor> ReadQwen3Embedding(const nn::Weights& weights,
                                                      at::IntArrayRef shape) {
  const auto read = [&](const nn::Weights& scope) {
    return std::pair(scope, scope.Get("embed_tokens.weight", shape));
  };
  try {
    return read(weights.Scope("model"));
  } catch (const weights::ModelError& first) {
    try {
      return read(weights);
    } catch (const weights::ModelError&) {
      throw weights::ModelError(first);
    }
  }
}

// transformers 4 has rope_theta and rope_scaling, and transformers 5 has both in rope_parameters.
double ReadQwen3RopeTheta(const weights::Config& config) {
  double theta = config.Get("rope_theta", 10000.0);
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (!config.Has(key)) continue;
    const weights::Config rope = config.Child(key);
    for (const char* kind : {"rope_type", "type"}) rope.Choice(kind, {"default"});
    theta = rope.Get("rope_theta", theta);
  }
  if (theta <= 0) config.Refuse("rope_theta", "must be above 0");
  return theta;
}

}  // namespace

class Qwen3Encoder::Layer {
 public:
  Layer(const nn::LayerFactory& factory, const nn::Weights& weights, const Spec& spec)
      : spec_(spec) {
    const nn::Weights attention = weights.Scope("self_attn");
    const auto projection = [&](int64_t in, int64_t out) {
      return nn::Linear::Spec{
          .in = in, .out = out, .bias = spec.attention_bias, .per_pixel = false};
    };
    const int64_t inner = spec.heads * spec.head_size;
    norm1_ = weights.Get("input_layernorm.weight", {spec.channels});
    query_ = factory.MakeLinear(attention.Scope("q_proj"), projection(spec.channels, inner));
    key_value_ =
        factory.MakeFusedLinear({attention.Scope("k_proj"), attention.Scope("v_proj")},
                                projection(spec.channels, spec.key_value_heads * spec.head_size));
    query_norm_ = attention.Get("q_norm.weight", {spec.head_size});
    key_norm_ = attention.Get("k_norm.weight", {spec.head_size});
    attention_out_ =
        factory.MakeLinear(attention.Scope("o_proj"), projection(inner, spec.channels));

    const nn::Weights mlp = weights.Scope("mlp");
    norm2_ = weights.Get("post_attention_layernorm.weight", {spec.channels});
    expand_ = factory.MakeFusedLinear({mlp.Scope("gate_proj"), mlp.Scope("up_proj")},
                                      {.in = spec.channels,
                                       .out = spec.hidden_channels,
                                       .bias = false,
                                       .activation = nn::Activation::kSwiglu,
                                       .per_pixel = false});
    contract_ = factory.MakeLinear(
        mlp.Scope("down_proj"),
        {.in = spec.hidden_channels, .out = spec.channels, .bias = false, .per_pixel = false});
  }

  // x: [1, tokens, channels].
  at::Tensor Forward(const at::Tensor& x, const at::Tensor& rope, int64_t keys,
                     nn::Step& step) const {
    const at::Tensor mixed = Attend(Qwen3Norm(x, norm1_, spec_.epsilon), rope, keys, step);
    const at::Tensor h = attention_out_->Forward(mixed, step, {.residual = x});
    const at::Tensor hidden = expand_->Forward(Qwen3Norm(h, norm2_, spec_.epsilon), step);
    return contract_->Forward(hidden, step, {.residual = h});
  }

 private:
  at::Tensor Attend(const at::Tensor& x, const at::Tensor& rope, int64_t keys,
                    nn::Step& step) const {
    // Of [1, tokens, heads, head_size]. A channel pairs with the one half a head away.
    const auto normalised = [&](const at::Tensor& heads, const at::Tensor& scale) {
      const at::Tensor h = Qwen3Norm(heads, scale, spec_.epsilon);
      return h * rope[0] + h.roll(spec_.head_size / 2, -1) * rope[1];
    };
    const auto for_every_head = [&](const at::Tensor& heads) {
      return heads.narrow(1, 0, keys)
          .repeat_interleave(spec_.heads / spec_.key_value_heads, 2)
          .transpose(1, 2);
    };
    const at::Tensor query = query_->Forward(x, step).unflatten(-1, {spec_.heads, spec_.head_size});
    const at::Tensor key_value =
        key_value_->Forward(x, step).unflatten(-1, {2, spec_.key_value_heads, spec_.head_size});
    // With fewer keys than queries, the causal mask still starts from the first of both.
    return at::scaled_dot_product_attention(
               normalised(query, query_norm_).transpose(1, 2),
               for_every_head(normalised(key_value.select(2, 0), key_norm_)),
               for_every_head(key_value.select(2, 1)),
               /*attn_mask=*/{}, /*dropout_p=*/0, /*is_causal=*/true)
        .transpose(1, 2)
        .flatten(2)
        .contiguous();
  }

  Spec spec_;
  at::Tensor norm1_, norm2_, query_norm_, key_norm_;
  std::unique_ptr<nn::Linear> query_, key_value_, attention_out_, expand_, contract_;
};

Qwen3Encoder::Spec Qwen3Encoder::Spec::Read(const weights::Config& config) {
  config.Choice("model_type", {"qwen3"});
  config.Choice("hidden_act", {"silu"});
  config.RequireIfPresent({{"use_sliding_window", "false"}});
  const int64_t heads = config.Size("num_attention_heads", 32);
  const Spec spec = {.vocabulary = config.Size("vocab_size", 151936),
                     .channels = config.Size("hidden_size", 4096),
                     .layers = config.Size("num_hidden_layers", 32),
                     .hidden_channels = config.Size("intermediate_size", 22016),
                     .heads = heads,
                     .key_value_heads = config.Size(
                         "num_key_value_heads", config.IsNull("num_key_value_heads") ? heads : 32),
                     .head_size = config.Size("head_dim", 128),
                     .epsilon = config.Get("rms_norm_eps", 1e-6),
                     .rope_theta = ReadQwen3RopeTheta(config),
                     .attention_bias = config.Get("attention_bias", false)};
  if (spec.heads % spec.key_value_heads != 0)
    config.Refuse("num_key_value_heads", "must divide num_attention_heads");
  if (spec.head_size % 2 != 0) config.Refuse("head_dim", "must be even");
  return spec;
}

Qwen3Encoder::Qwen3Encoder(const nn::LayerFactory& factory, const nn::Weights& weights,
                           const Spec& spec, std::vector<int64_t> hidden_states)
    : spec_(spec), hidden_states_(std::move(hidden_states)) {
  TORCH_CHECK(!hidden_states_.empty(), "no hidden state of Qwen3 is asked for");
  const auto [first, last] = std::ranges::minmax(hidden_states_);
  TORCH_CHECK(first >= 0 && last <= spec.layers, "a Qwen3 of ", spec.layers,
              " layers lacks some of the hidden states ", at::IntArrayRef(hidden_states_));
  const auto [model, embedding] = ReadQwen3Embedding(weights, {spec.vocabulary, spec.channels});
  token_embedding_ = embedding;
  layers_.reserve(last);
  for (int64_t i = 0; i < last; ++i) layers_.emplace_back(factory, model.Scope("layers", i), spec);
  if (last == spec.layers) final_norm_ = model.Get("norm.weight", {spec.channels});
}

Qwen3Encoder::~Qwen3Encoder() = default;

// The angles are fp32, as in training.
at::Tensor Qwen3Encoder::Rope(int64_t tokens) const {
  const at::Tensor exponents = at::arange(0, spec_.head_size, 2, at::kFloat) / spec_.head_size;
  const at::Tensor angles =
      at::outer(at::arange(tokens, at::kFloat), at::pow(spec_.rope_theta, exponents).reciprocal());
  const at::Tensor table =
      at::stack({angles.cos().repeat({1, 2}), at::cat({-angles.sin(), angles.sin()}, 1)});
  return kernels::Upload(table.unsqueeze(2).to(token_embedding_.dtype()),
                         token_embedding_.device());
}

at::Tensor Qwen3Encoder::Forward(const std::vector<int64_t>& ids, int64_t unpadded,
                                 nn::Step& step) const {
  TORCH_CHECK(unpadded >= 1 && unpadded <= std::ssize(ids), "Qwen3 cannot attend to ", unpadded,
              " of ", ids.size(), " tokens");
  // Each prompt has its own number of keys.
  std::optional<kernels::WithoutCudnnAttention> lengths_vary;
  if (token_embedding_.is_cuda()) lengths_vary.emplace();
  const at::Tensor rope = Rope(std::ssize(ids));
  const at::Tensor tokens = kernels::Upload(at::tensor(ids), token_embedding_.device());
  at::Tensor h = at::embedding(token_embedding_, tokens.unsqueeze(0));
  std::vector<at::Tensor> states(hidden_states_.size());
  for (int64_t depth = 0; depth <= std::ssize(layers_); ++depth) {
    if (depth > 0) h = layers_[depth - 1].Forward(h, rope, unpadded, step);
    if (depth == spec_.layers) h = Qwen3Norm(h, final_norm_, spec_.epsilon);
    for (size_t i = 0; i < states.size(); ++i) {
      if (hidden_states_[i] == depth) states[i] = h;
    }
  }
  return at::cat(states, -1);
}

}  // namespace tessera::models
