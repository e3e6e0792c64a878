#include "worker/models/text_encoders/t5_encoder.h"

#include <cmath>
#include <limits>
#include <memory>

#include "worker/weights/model_error.h"

namespace tessera::models {
namespace {

// T5's layer norm has no mean and no bias. The result has the dtype of `scale`.
at::Tensor T5Norm(const at::Tensor& x, const at::Tensor& scale, double epsilon) {
  const at::Tensor variance = x.to(at::kFloat).square().mean(-1, /*keepdim=*/true);
  return scale * (x * at::rsqrt(variance + epsilon)).to(scale.scalar_type());
}

// The two names are tied, and a checkpoint may keep either.
at::Tensor ReadT5Embedding(const nn::Weights& weights, at::IntArrayRef shape) {
  try {
    return weights.Get("shared.weight", shape);
  } catch (const weights::ModelError& first) {
    try {
      return weights.Get("encoder.embed_tokens.weight", shape);
    } catch (const weights::ModelError&) {
      throw weights::ModelError(first);
    }
  }
}

}  // namespace

// T5's residual stream outgrows fp16. With fp16 weights it is therefore fp32, as is the product
// that ends each feed-forward layer, and attention's output is clamped.
class T5Encoder::Layer {
 public:
  Layer(const nn::LayerFactory& factory, const nn::Weights& weights, const Spec& spec)
      : spec_(spec), is_fp16_(weights.options().dtype() == at::kHalf) {
    const auto linear = [&](const std::vector<nn::Weights>& sections, int64_t in, int64_t out) {
      return factory.MakeFusedLinear(sections,
                                     {.in = in, .out = out, .bias = false, .per_pixel = false});
    };
    const nn::Weights attention = weights.Scope("layer.0.SelfAttention");
    const int64_t inner = spec.heads * spec.head_size;
    norm1_ = weights.Get("layer.0.layer_norm.weight", {spec.channels});
    query_key_value_ = linear({attention.Scope("q"), attention.Scope("k"), attention.Scope("v")},
                              spec.channels, inner);
    attention_out_ = linear({attention.Scope("o")}, inner, spec.channels);

    const nn::Weights dense = weights.Scope("layer.1.DenseReluDense");
    norm2_ = weights.Get("layer.1.layer_norm.weight", {spec.channels});
    expand_ = linear(spec.gated ? std::vector{dense.Scope("wi_0"), dense.Scope("wi_1")}
                                : std::vector{dense.Scope("wi")},
                     spec.channels, spec.hidden_channels);
    if (is_fp16_) {
      fp16_contract_ = dense.Get("wo.weight", {spec.channels, spec.hidden_channels});
    } else {
      contract_ = linear({dense.Scope("wo")}, spec.hidden_channels, spec.channels);
    }
  }

  // x: [1, tokens, channels]; bias: [1, heads, tokens, keys].
  at::Tensor Forward(const at::Tensor& x, const at::Tensor& bias, nn::Step& step) const {
    const at::Tensor h = x + Attend(T5Norm(x, norm1_, spec_.epsilon), bias, step);
    return h + FeedForward(T5Norm(h, norm2_, spec_.epsilon), step);
  }

 private:
  at::Tensor Attend(const at::Tensor& x, const at::Tensor& bias, nn::Step& step) const {
    // [3, 1, heads, tokens, head_size]. T5 does not scale its scores, so they too need fp32.
    const at::Tensor parts = query_key_value_->Forward(x, step)
                                 .to(at::kFloat)
                                 .unflatten(-1, {3, spec_.heads, spec_.head_size})
                                 .permute({2, 0, 3, 1, 4});
    const at::Tensor attended = parts.narrow(3, 0, bias.size(3));
    const at::Tensor scores = at::matmul(parts[0], attended[1].mT()) + bias;
    const at::Tensor mixed = at::matmul(scores.softmax(-1), attended[2]).to(x.scalar_type());
    at::Tensor y = attention_out_->Forward(mixed.transpose(1, 2).flatten(2), step);
    if (!is_fp16_) return y;
    const float most = std::numeric_limits<at::Half>::max();
    return y.clamp(-most, most).to(at::kFloat);
  }

  at::Tensor FeedForward(const at::Tensor& x, nn::Step& step) const {
    at::Tensor h = expand_->Forward(x, step);
    if (is_fp16_) h = h.to(at::kFloat);
    if (spec_.gated) {
      const std::vector<at::Tensor> halves = h.chunk(2, -1);
      h = at::gelu(halves[0], "tanh") * halves[1];
    } else {
      h = at::relu(h);
    }
    return is_fp16_ ? at::linear(h, fp16_contract_.to(at::kFloat)) : contract_->Forward(h, step);
  }

  Spec spec_;
  bool is_fp16_;
  at::Tensor norm1_, norm2_;
  std::unique_ptr<nn::Linear> query_key_value_, attention_out_, expand_, contract_;
  at::Tensor fp16_contract_;  // In place of contract_.
};

T5Encoder::Spec T5Encoder::Spec::Read(const weights::Config& config) {
  config.Choice("model_type", {"t5"});
  // As in transformers, feed_forward_proj only gives the defaults of dense_act_fn and is_gated_act.
  const bool says_gelu = config.Choice("feed_forward_proj", {"relu", "gated-gelu"}) == "gated-gelu";
  const bool gated =
      config.Has("dense_act_fn")
          ? config.Choice("dense_act_fn", {"relu", "gelu_new", "gelu_pytorch_tanh"}) != "relu"
          : says_gelu;
  if (config.Get("is_gated_act", says_gelu) != gated) {
    config.Refuse(config.Has("is_gated_act") ? "is_gated_act" : "dense_act_fn",
                  "is not implemented (only a gated GELU, or a ReLU without a gate)");
  }
  config.RequireIfPresent({{"is_decoder", "false"}});
  const Spec spec = {.vocabulary = config.Size("vocab_size", 32128),
                     .channels = config.Size("d_model", 512),
                     .hidden_channels = config.Size("d_ff", 2048),
                     .heads = config.Size("num_heads", 8),
                     .head_size = config.Size("d_kv", 64),
                     .layers = config.Size("num_layers", 6),
                     .distance_buckets = config.Size("relative_attention_num_buckets", 32),
                     .max_distance = config.Size("relative_attention_max_distance", 128),
                     .epsilon = config.Get("layer_norm_epsilon", 1e-6),
                     .gated = gated};
  if (spec.distance_buckets < 4)
    config.Refuse("relative_attention_num_buckets", "must be at least 4");
  if (spec.max_distance <= spec.distance_buckets / 4) {
    config.Refuse("relative_attention_max_distance",
                  "must be more than a quarter of relative_attention_num_buckets");
  }
  return spec;
}

T5Encoder::T5Encoder(const nn::LayerFactory& factory, const nn::Weights& weights, const Spec& spec)
    : spec_(spec),
      token_embedding_(ReadT5Embedding(weights, {spec.vocabulary, spec.channels})),
      bucket_bias_(
          weights.Get("encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
                      {spec.distance_buckets, spec.heads})),
      final_norm_(weights.Get("encoder.final_layer_norm.weight", {spec.channels})) {
  layers_.reserve(spec.layers);
  for (int64_t i = 0; i < spec.layers; ++i) {
    layers_.emplace_back(factory, weights.Scope("encoder.block", i), spec);
  }
}

T5Encoder::~T5Encoder() = default;

// In each direction, near distances have a bucket each, and the buckets of far ones widen
// geometrically. The logarithm is taken in fp32, as in training: its rounding places the borders.
at::Tensor T5Encoder::PositionBias(int64_t queries, int64_t keys) const {
  const int64_t each_way = spec_.distance_buckets / 2;
  const int64_t near = each_way / 2;
  const at::Tensor offset = at::arange(1 - queries, keys);  // Of a key from its query.
  const at::Tensor distance = offset.abs();
  const at::Tensor share =
      (distance.clamp_min(near).to(at::kFloat) / near).log() /
      std::log(static_cast<double>(spec_.max_distance) / static_cast<double>(near));
  const at::Tensor far = (near + (share * (each_way - near)).to(at::kLong)).clamp_max(each_way - 1);
  const at::Tensor buckets = at::where(distance < near, distance, far) + (offset > 0) * each_way;
  return at::embedding(bucket_bias_, kernels::Upload(buckets, bucket_bias_.device()))
      .t()
      .contiguous()
      .unfold(1, keys, 1)
      .flip(1)
      .unsqueeze(0)
      .contiguous();
}

at::Tensor T5Encoder::Forward(const std::vector<int64_t>& ids, int64_t attended,
                              nn::Step& step) const {
  TORCH_CHECK(attended >= 1 && attended <= std::ssize(ids), "T5 cannot attend to ", attended,
              " of ", ids.size(), " tokens");
  const at::Tensor bias = PositionBias(std::ssize(ids), attended);
  const at::Tensor tokens = kernels::Upload(at::tensor(ids), token_embedding_.device());
  at::Tensor h = at::embedding(token_embedding_, tokens.unsqueeze(0));
  for (const Layer& layer : layers_) h = layer.Forward(h, bias, step);
  return T5Norm(h, final_norm_, spec_.epsilon);
}

}  // namespace tessera::models
