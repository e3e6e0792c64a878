#include "worker/models/ltx/ltx_transformer.h"

#include <numbers>
#include <vector>

#include <absl/strings/str_cat.h>

#include "worker/models/layers/time_embedding.h"
#include "worker/models/layers/transformer.h"

namespace tessera::models {
namespace {

struct LtxSpec {
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t latent_channels = 0;
  int64_t caption_channels = 0;
  double epsilon = 0;

  int64_t width() const { return heads * head_size; }
};

// Conditioning beside the text: [kLtxTextTokens], far below zero for padding; and in fp32 the
// LtxFields, which say where each token lies in space and time.
constexpr char kTextBias[] = "text_bias";
constexpr char kGeometry[] = "geometry";
enum LtxField : uint8_t { kRows, kColumns, kTokenSeconds, kTokenPixels, kLtxFields };

constexpr char kRope[] = "rope";  // An embedding, as is kTextBias.

// The time embedding has a shift, a scale and a gate for attention, the same for the feed-forward
// layers, and last the embedding that the output head reads.
constexpr int64_t kBlockModulations = 6;
constexpr double kQkEpsilon = 1e-5;  // Fixed in diffusers.

// Rows [first, first + count) of the time embedding, as [batch, count, width].
at::Tensor TimeRows(const Step& step, int64_t first, int64_t count) {
  return step.embeddings.at(nn::kTimeEmbedding)
      .unflatten(1, {kBlockModulations + 1, -1})
      .narrow(1, first, count);
}

class LtxEmbedder final : public nn::Embedder {
 public:
  LtxEmbedder(const LayerFactory& factory, const Weights& weights, const LtxSpec& spec)
      : waves_({kWaveChannels}, weights.options().device()),
        time_(factory, weights.Scope("time_embed.emb.timestep_embedder"), kWaveChannels,
              spec.width()),
        modulation_(factory.MakeLinear(weights.Scope("time_embed.linear"),
                                       {spec.width(), kBlockModulations * spec.width()})),
        caption_(factory, weights.Scope("caption_projection"), spec.caption_channels, spec.width(),
                 nn::Activation::kTanhGelu),
        frequencies_((at::pow(10000.0, at::linspace(0, 1, spec.width() / 6, at::kFloat)) *
                      std::numbers::pi / 2)
                         .to(weights.options().device())),
        still_pairs_(spec.width() % 6 / 2),
        dtype_(weights.options().dtype().toScalarType()) {}

  nn::Conditioning Project(const nn::Conditioning& conditioning, Step& step) const override {
    return {{kTextConditioning, caption_.Forward(conditioning.at(kTextConditioning), step, {})}};
  }

  nn::NamedTensors Precompute(const nn::Conditioning& conditioning, Step& /*step*/) const override {
    return {{kGeometry, conditioning.at(kGeometry)}, {kTextBias, conditioning.at(kTextBias)}};
  }

  nn::NamedTensors Forward(const at::Tensor& timesteps, const nn::NamedTensors& precomputed,
                           Step& step) const override {
    const at::Tensor embedding = time_.Forward(waves_(timesteps).to(dtype_), step, {});
    return {{nn::kTimeEmbedding,
             at::cat({modulation_->Forward(at::silu(embedding), step), embedding}, 1)},
            {kRope, Rope(precomputed.at(kGeometry).split(1, 1), step)},
            {kTextBias, precomputed.at(kTextBias).contiguous()}};
  }

 private:
  static constexpr int64_t kWaveChannels = 256;

  // The angles reach thousands, so every operation is in diffusers' order, to round as it does.
  at::Tensor Rope(const std::vector<at::Tensor>& fields, const Step& step) const {
    constexpr int64_t kBaseSeconds = 20;
    constexpr int64_t kBasePixels = 2048;
    const at::Tensor token =
        at::arange(step.first_row, step.first_row + step.extent.height, frequencies_.options());
    const at::Tensor line = at::div(token, fields[kColumns], "floor");
    const at::Tensor place =
        at::stack({at::div(line, fields[kRows], "floor") * fields[kTokenSeconds] / kBaseSeconds,
                   line.remainder(fields[kRows]) * fields[kTokenPixels] / kBasePixels,
                   token.remainder(fields[kColumns]) * fields[kTokenPixels] / kBasePixels},
                  -1);
    // [batch, tokens, frequencies * 3], after the first pairs, which do not turn.
    const at::Tensor angles = at::constant_pad_nd(
        (frequencies_.unsqueeze(1) * (place.unsqueeze(2) * 2 - 1)).flatten(2), {still_pairs_, 0});
    return at::view_as_complex(at::stack({angles.cos(), angles.sin()}, -1)).unsqueeze(2);
  }

  Sinusoids waves_;
  EmbeddingMlp time_;
  std::unique_ptr<nn::Linear> modulation_;
  EmbeddingMlp caption_;
  at::Tensor frequencies_;
  int64_t still_pairs_;
  at::ScalarType dtype_;
};

class LtxInput final : public nn::UnarySegment {
 public:
  using Spec = LtxSpec;

  LtxInput(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : linear_(factory.MakeLinear(weights, {spec.latent_channels, spec.width()})) {}

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    return linear_->Forward(step.OwnPart(x), step);
  }

 private:
  std::unique_ptr<nn::Linear> linear_;
};

class LtxBlock final : public nn::UnarySegment {
 public:
  using Spec = LtxSpec;

  LtxBlock(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : table_(factory.MakeTable(weights, "scale_shift_table", {kBlockModulations, spec.width()})),
        self_attention_(factory, weights.Scope("attn1"),
                        {.attention = {spec.heads, spec.head_size}, .qk_norm_epsilon = kQkEpsilon}),
        cross_attention_(factory, weights.Scope("attn2"),
                         {.heads = spec.heads,
                          .head_size = spec.head_size,
                          .context_channels = spec.width(),
                          .qkv_bias = true,
                          .qk_norm_epsilon = kQkEpsilon}),
        feed_forward_(factory, weights.Scope("ff"),
                      {spec.width(), 4 * spec.width(), nn::Activation::kTanhGelu}),
        epsilon_(spec.epsilon) {}

  at::Tensor Precompute(const nn::Conditioning& conditioning, Step& step) const override {
    return cross_attention_.Precompute(conditioning, step);
  }

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    const std::vector<at::Tensor> by = (table_ + TimeRows(step, 0, kBlockModulations)).unbind(1);
    const auto gated = [&](const at::Tensor& h, const auto& module, int first,
                           const auto&... rope) {
      const nn::Activations input = kernels::ModulatedNorm(
          h, {.epsilon = epsilon_, .scale = by[first + 1], .shift = by[first]},
          module.InputPrecision(step));
      return module.Forward(input, step, {.residual = h, .gate = by[first + 2]}, rope...);
    };
    const at::Tensor h = gated(x, self_attention_, 0, step.embeddings.at(kRope));
    return gated(cross_attention_.Forward(h, step, {.residual = h}, step.embeddings.at(kTextBias)),
                 feed_forward_, 3);
  }

 private:
  at::Tensor table_;
  SelfAttention self_attention_;
  CrossAttention cross_attention_;
  FeedForward feed_forward_;
  double epsilon_;
};

class LtxOutput final : public nn::UnarySegment {
 public:
  LtxOutput(const LayerFactory& factory, const Weights& weights, const LtxSpec& spec)
      : table_(factory.MakeTable(weights, "scale_shift_table", {2, spec.width()})),
        linear_(
            factory.MakeLinear(weights.Scope("proj_out"), {spec.width(), spec.latent_channels})) {}

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    constexpr double kEpsilon = 1e-6;  // Fixed in diffusers.
    const std::vector<at::Tensor> by = (table_ + TimeRows(step, kBlockModulations, 1)).unbind(1);
    return linear_->Forward(
        kernels::ModulatedNorm(
            x, {.epsilon = kEpsilon, .centred = true, .scale = by[1], .shift = by[0]}),
        step);
  }

 private:
  at::Tensor table_;
  std::unique_ptr<nn::Linear> linear_;
};

}  // namespace

nn::Network DescribeLtxTransformer(const Config& config) {
  config.Choice("_class_name", {"LTXVideoTransformer3DModel"});
  config.RequireIfPresent({{"activation_fn", R"("gelu-approximate")"},
                           {"attention_bias", "true"},
                           {"attention_out_bias", "true"},
                           {"norm_elementwise_affine", "false"},
                           {"patch_size", "1"},
                           {"patch_size_t", "1"},
                           {"qk_norm", R"("rms_norm_across_heads")"}});
  const LtxSpec spec = {.heads = config.Size("num_attention_heads", 32),
                        .head_size = config.Size("attention_head_dim", 64),
                        .latent_channels = config.Size("in_channels", 128),
                        .caption_channels = config.Size("caption_channels", 4096),
                        .epsilon = config.Get("norm_eps", 1e-6)};
  if (spec.head_size % 2 != 0) config.Refuse("attention_head_dim", "must be even");
  if (config.Size("cross_attention_dim", 2048) != spec.width())
    config.Refuse("cross_attention_dim", absl::StrCat("must be the model's width, ", spec.width()));
  if (config.Size("out_channels", 128) != spec.latent_channels)
    config.Refuse("out_channels", "must equal in_channels");

  nn::Network network;
  network.input = {spec.latent_channels};
  network.conditioning = {{kTextConditioning, {{kLtxTextTokens, spec.caption_channels}}},
                          {kTextBias, {{kLtxTextTokens}}},
                          {kGeometry, {{kLtxFields}, /*is_fp32=*/true}}};
  network.build_embedder = [spec](const LayerFactory& factory, const Weights& weights) {
    return std::make_unique<LtxEmbedder>(factory, weights, spec);
  };
  network.Add<LtxInput>("proj_in", spec, {spec.width()});
  for (int64_t block = 0; block < config.Size("num_layers", 28); ++block) {
    network.Add<LtxBlock>(absl::StrCat("transformer_blocks.", block), spec, {spec.width()});
  }
  network.blocks = {1, network.size()};
  network.Add("proj_out", network.input,
              [spec](const LayerFactory& factory, const Weights& weights) {
                return std::make_unique<LtxOutput>(factory, weights, spec);
              });
  return network;
}

nn::Conditioning LtxConditioning(const at::Tensor& text, int64_t text_tokens, Extent size,
                                 const ValueShape& latent, int frame_rate) {
  const Extent frame = size.AtLevel(latent.level);
  std::vector<double> fields(kLtxFields);
  fields[kRows] = static_cast<double>(frame.height);
  fields[kColumns] = static_cast<double>(frame.width);
  fields[kTokenSeconds] = static_cast<double>(1 << latent.time_level) / frame_rate;
  fields[kTokenPixels] = 1 << latent.level;
  const at::Tensor bias = text.new_zeros({1, kLtxTextTokens});
  bias.slice(1, text_tokens).fill_(-10000);
  return {
      {kTextConditioning, text},
      {kTextBias, bias},
      {kGeometry, kernels::Upload(at::tensor(fields).to(at::kFloat).unsqueeze(0), text.device())}};
}

}  // namespace tessera::models
