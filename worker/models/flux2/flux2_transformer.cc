#include "worker/models/flux2/flux2_transformer.h"

#include "worker/models/layers/axial_rope.h"
#include "worker/models/layers/joint_transformer.h"
#include "worker/models/layers/time_embedding.h"

namespace tessera::models {
namespace {

JointTransformerSpec::Scopes Flux2Scopes(const Weights& block, Tokens stream,
                                         const JointTransformerSpec& spec) {
  const Weights attention = block.Scope("attn");
  const int64_t width = spec.width();
  const int64_t hidden = spec.hidden_channels;
  if (stream != Tokens::kTextAndImage) {
    const bool is_text = stream == Tokens::kText;
    const Weights feed_forward = block.Scope(is_text ? "ff_context" : "ff");
    const Weights expand = feed_forward.Scope("linear_in");
    return {is_text ? AttentionProjections::AddedScopesIn(attention)
                    : AttentionProjections::ScopesIn(attention),
            {RowsOf(expand, 2 * hidden, {0, hidden}), RowsOf(expand, 2 * hidden, {hidden, hidden})},
            feed_forward.Scope("linear_out")};
  }
  const auto rows = [&](int64_t first, int64_t count) {
    return RowsOf(attention.Scope("to_qkv_mlp_proj"), 3 * width + 2 * hidden, {first, count});
  };
  const auto columns = [&](int64_t first, int64_t count) {
    return ColumnsOf(attention.Scope("to_out"), width + hidden, {first, count});
  };
  AttentionProjections::Scopes projections = AttentionProjections::ScopesIn(attention);
  projections.qkv = {rows(0, width), rows(width, width), rows(2 * width, width)};
  projections.out = columns(0, width);
  return {projections,
          {rows(3 * width, hidden), rows(3 * width + hidden, hidden)},
          columns(width, hidden)};
}

// All blocks of a kind share one modulation.
class Flux2Embedder final : public nn::Embedder {
 public:
  struct Spec {
    int64_t width = 0;
    int64_t wave_channels = 0;
    AxialRope::Spec rope;
  };

  Flux2Embedder(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : waves_({spec.wave_channels}, weights.options().device()),
        time_(factory, weights.Scope("time_guidance_embed.timestep_embedder"), spec.wave_channels,
              spec.width, nn::Activation::kSilu, /*bias=*/false),
        double_stream_(factory.MakeFusedLinear(
            {weights.Scope("double_stream_modulation_img.linear"),
             weights.Scope("double_stream_modulation_txt.linear")},
            {.in = spec.width, .out = 6 * spec.width, .bias = false, .per_pixel = false})),
        single_stream_(factory.MakeLinear(
            weights.Scope("single_stream_modulation.linear"),
            {.in = spec.width, .out = 3 * spec.width, .bias = false, .per_pixel = false})),
        rope_(spec.rope, weights.options().device()),
        dtype_(weights.options().dtype().toScalarType()) {}

  nn::NamedTensors Precompute(const nn::Conditioning& conditioning, Step& /*step*/) const override {
    return rope_.Precompute(conditioning);
  }

  nn::NamedTensors Forward(const at::Tensor& timesteps, const nn::NamedTensors& precomputed,
                           Step& step) const override {
    const at::Tensor time = at::silu(time_.Forward(waves_(timesteps).to(dtype_), step, {}));
    return {{nn::kTimeEmbedding, time},
            {kDoubleStreamModulation, double_stream_->Forward(time, step)},
            {kSingleStreamModulation, single_stream_->Forward(time, step)},
            {kJointRope, rope_.Forward(precomputed, step).rope}};
  }

 private:
  Sinusoids waves_;
  EmbeddingMlp time_;
  std::unique_ptr<nn::Linear> double_stream_, single_stream_;
  AxialRope rope_;
  at::ScalarType dtype_;
};

}  // namespace

nn::Network DescribeFlux2Transformer(const Config& config) {
  constexpr double kLargestMlpRatio = 64;
  config.Choice("_class_name", {"Flux2Transformer2DModel"});
  config.RequireIfPresent({{"patch_size", "1"}});
  if (config.Get("guidance_embeds", true))
    config.Refuse("guidance_embeds", "must be false: of FLUX.2, only klein is implemented");
  const int64_t heads = config.Size("num_attention_heads", 48);
  const int64_t head_size = config.Size("attention_head_dim", 128);
  const double mlp_ratio = config.Get("mlp_ratio", 3.0);
  if (mlp_ratio < 1 || mlp_ratio > kLargestMlpRatio)
    config.Refuse("mlp_ratio", "must be from 1 to 64");
  const JointTransformerSpec spec = {
      .heads = heads,
      .head_size = head_size,
      .hidden_channels = static_cast<int64_t>(static_cast<double>(heads * head_size) * mlp_ratio),
      .activation = nn::Activation::kSwiglu,
      .bias = false,
      .epsilon = config.Get("eps", 1e-6),
      .token_channels = config.Size("in_channels", 128),
      .text_channels = config.Size("joint_attention_dim", 15360),
      .double_blocks = config.Size("num_layers", 8),
      .single_blocks = config.Size("num_single_layers", 48),
      .scopes = Flux2Scopes};
  if (config.Size("out_channels", spec.token_channels) != spec.token_channels)
    config.Refuse("out_channels", "must equal in_channels");
  const Flux2Embedder::Spec embedder = {
      .width = spec.width(),
      .wave_channels = config.Size("timestep_guidance_channels", 256),
      .rope = {.axes = AxialRope::ReadAxes(config, "axes_dims_rope", {32, 32, 32, 32}, head_size),
               .theta = config.Get("rope_theta", 2000.0),
               .text_axis = 3,
               .text_stride = 1}};
  if (embedder.wave_channels % 2 != 0) config.Refuse("timestep_guidance_channels", "must be even");
  if (embedder.rope.theta <= 0) config.Refuse("rope_theta", "must be above 0");

  nn::Network network = DescribeJointTransformer(spec);
  network.conditioning = {{kTextConditioning, {{kFlux2TextTokens, spec.text_channels}}},
                          {kTokenGrids, TokenGridsShape(1 + kFlux2References)}};
  network.build_embedder = [embedder](const LayerFactory& factory, const Weights& weights) {
    return std::make_unique<Flux2Embedder>(factory, weights, embedder);
  };
  return network;
}

}  // namespace tessera::models
