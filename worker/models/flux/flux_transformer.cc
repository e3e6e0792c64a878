#include "worker/models/flux/flux_transformer.h"

#include <optional>

#include "worker/models/layers/axial_rope.h"
#include "worker/models/layers/joint_transformer.h"
#include "worker/models/layers/time_embedding.h"

namespace tessera::models {
namespace {

JointTransformerSpec::Scopes FluxScopes(const Weights& block, Tokens stream,
                                        const JointTransformerSpec& spec) {
  const Weights attention = block.Scope("attn");
  if (stream == Tokens::kImage) {
    return {AttentionProjections::ScopesIn(attention),
            {block.Scope("ff.net.0.proj")},
            block.Scope("ff.net.2"),
            block.Scope("norm1.linear")};
  }
  if (stream == Tokens::kText) {
    return {AttentionProjections::AddedScopesIn(attention),
            {block.Scope("ff_context.net.0.proj")},
            block.Scope("ff_context.net.2"),
            block.Scope("norm1_context.linear")};
  }
  const int64_t inputs = spec.width() + spec.hidden_channels;
  AttentionProjections::Scopes projections = AttentionProjections::ScopesIn(attention);
  projections.out = ColumnsOf(block.Scope("proj_out"), inputs, {0, spec.width()});
  return {projections,
          {block.Scope("proj_mlp")},
          ColumnsOf(block.Scope("proj_out"), inputs, {spec.width(), spec.hidden_channels}),
          block.Scope("norm.linear")};
}

class FluxEmbedder final : public nn::Embedder {
 public:
  struct Spec {
    int64_t width = 0;
    int64_t pooled_channels = 0;
    bool embeds_guidance = false;
    AxialRope::Spec rope;
  };

  FluxEmbedder(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : waves_({kWaveChannels}, weights.options().device()),
        time_(factory, weights.Scope("timestep_embedder"), kWaveChannels, spec.width),
        pooled_(factory, weights.Scope("text_embedder"), spec.pooled_channels, spec.width),
        rope_(spec.rope, weights.options().device()),
        dtype_(weights.options().dtype().toScalarType()) {
    if (spec.embeds_guidance)
      guidance_.emplace(factory, weights.Scope("guidance_embedder"), kWaveChannels, spec.width);
  }

  nn::NamedTensors Precompute(const nn::Conditioning& conditioning, Step& step) const override {
    constexpr double kGuidanceScale = 1000;  // As large as a timestep.
    at::Tensor steady = pooled_.Forward(conditioning.at(kFluxPooledText), step, {});
    if (guidance_) {
      const at::Tensor waves = waves_(conditioning.at(kFluxGuidance).squeeze(1) * kGuidanceScale);
      steady = guidance_->Forward(waves.to(dtype_), step, {.residual = steady});
    }
    nn::NamedTensors precomputed = rope_.Precompute(conditioning);
    precomputed[kSteady] = steady;
    return precomputed;
  }

  nn::NamedTensors Forward(const at::Tensor& timesteps, const nn::NamedTensors& precomputed,
                           Step& step) const override {
    const at::Tensor embedding =
        time_.Forward(waves_(timesteps).to(dtype_), step, {.residual = precomputed.at(kSteady)});
    return {{nn::kTimeEmbedding, at::silu(embedding)},
            {kJointRope, rope_.Forward(precomputed, step).rope}};
  }

 private:
  static constexpr int64_t kWaveChannels = 256;
  static constexpr char kSteady[] = "steady";  // What every step adds to its time's embedding.

  Sinusoids waves_;
  EmbeddingMlp time_;
  EmbeddingMlp pooled_;
  std::optional<EmbeddingMlp> guidance_;
  AxialRope rope_;
  at::ScalarType dtype_;
};

}  // namespace

nn::Network DescribeFluxTransformer(const Config& config) {
  config.Choice("_class_name", {"FluxTransformer2DModel"});
  config.RequireIfPresent({{"patch_size", "1"}});
  const int64_t heads = config.Size("num_attention_heads", 24);
  const int64_t head_size = config.Size("attention_head_dim", 128);
  const JointTransformerSpec spec = {.heads = heads,
                                     .head_size = head_size,
                                     .hidden_channels = 4 * heads * head_size,
                                     .activation = nn::Activation::kTanhGelu,
                                     .epsilon = 1e-6,
                                     .token_channels = config.Size("in_channels", 64),
                                     .text_channels = config.Size("joint_attention_dim", 4096),
                                     .double_blocks = config.Size("num_layers", 19),
                                     .single_blocks = config.Size("num_single_layers", 38),
                                     .scopes = FluxScopes};
  if (config.Size("out_channels", spec.token_channels) != spec.token_channels) {
    config.Refuse("out_channels",
                  "must equal in_channels: FLUX.1 Fill, Canny and Depth are not implemented");
  }
  const FluxEmbedder::Spec embedder = {
      .width = spec.width(),
      .pooled_channels = config.Size("pooled_projection_dim", 768),
      .embeds_guidance = config.Get("guidance_embeds", false),
      .rope = {AxialRope::ReadAxes(config, "axes_dims_rope", {16, 56, 56}, head_size), 10000}};

  nn::Network network = DescribeJointTransformer(spec);
  network.conditioning = {{kTextConditioning, {{kFluxTextTokens, spec.text_channels}}},
                          {kFluxPooledText, {{embedder.pooled_channels}}},
                          {kTokenGrids, TokenGridsShape(1)}};
  if (embedder.embeds_guidance) network.conditioning[kFluxGuidance] = {{1}, /*is_fp32=*/true};
  network.build_embedder = [embedder](const LayerFactory& factory, const Weights& weights) {
    return std::make_unique<FluxEmbedder>(factory, weights.Scope("time_text_embed"), embedder);
  };
  return network;
}

}  // namespace tessera::models
