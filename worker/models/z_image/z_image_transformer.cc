#include "worker/models/z_image/z_image_transformer.h"

#include <algorithm>
#include <vector>

#include <absl/strings/str_cat.h>

#include "worker/models/layers/attention_projections.h"
#include "worker/models/layers/axial_rope.h"
#include "worker/models/layers/time_embedding.h"
#include "worker/models/layers/transformer.h"

namespace tessera::models {
namespace {

// The text and the image are each filled up to a multiple of this with a learned token.
constexpr int64_t kZTokenMultiple = 32;
constexpr int64_t kZGrids = 2;  // The image, and its padding.

// 1 where that token goes, and else 0: conditioning, [text tokens]; and an embedding,
// [batch, image tokens].
constexpr char kTextPadding[] = "text_padding";
constexpr char kImagePadding[] = "image_padding";

int64_t ZPadded(int64_t tokens) {
  return (tokens + kZTokenMultiple - 1) / kZTokenMultiple * kZTokenMultiple;
}

// x: [batch, tokens, 1, channels]; is_padding: [batch, tokens].
at::Tensor WithPadToken(const at::Tensor& x, const at::Tensor& is_padding,
                        const at::Tensor& token) {
  return at::lerp(x, token, is_padding.unsqueeze(2).unsqueeze(3));
}

struct ZImageSpec {
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t token_channels = 0;
  int64_t text_channels = 0;
  int64_t refiner_blocks = 0;
  double epsilon = 0;
  double time_scale = 0;
  AxialRope::Spec rope;
  Tokens tokens = Tokens::kImage;  // A block's. The text's blocks know no time.

  int64_t width() const { return heads * head_size; }
  int64_t time_channels() const { return std::min<int64_t>(width(), 256); }
};

class ZImageEmbedder final : public nn::Embedder {
 public:
  ZImageEmbedder(const LayerFactory& factory, const Weights& weights, const ZImageSpec& spec)
      : waves_({kWaveChannels}, weights.options().device()),
        first_(factory.MakeLinear(
            weights.Scope("mlp.0"),
            {.in = kWaveChannels, .out = kHiddenChannels, .activation = nn::Activation::kSilu})),
        second_(
            factory.MakeLinear(weights.Scope("mlp.2"), {kHiddenChannels, spec.time_channels()})),
        rope_(spec.rope, weights.options().device()),
        time_scale_(spec.time_scale),
        dtype_(weights.options().dtype().toScalarType()) {}

  nn::NamedTensors Precompute(const nn::Conditioning& conditioning, Step& /*step*/) const override {
    return rope_.Precompute(conditioning);
  }

  nn::NamedTensors Forward(const at::Tensor& timesteps, const nn::NamedTensors& precomputed,
                           Step& step) const override {
    // Its time runs from 0 at pure noise.
    const at::Tensor waves = waves_((kTimesteps - timesteps) / kTimesteps * time_scale_);
    const auto [rope, grid] = rope_.Forward(precomputed, step);
    return {{nn::kTimeEmbedding, second_->Forward(first_->Forward(waves.to(dtype_), step), step)},
            {kJointRope, rope},
            {kImagePadding, grid.to(dtype_)}};
  }

 private:
  static constexpr int64_t kWaveChannels = 256;
  static constexpr int64_t kHiddenChannels = 1024;
  static constexpr double kTimesteps = 1000;

  Sinusoids waves_;
  std::unique_ptr<nn::Linear> first_, second_;
  AxialRope rope_;
  double time_scale_;
  at::ScalarType dtype_;
};

class ZImageInput final : public nn::UnarySegment {
 public:
  ZImageInput(const LayerFactory& factory, const Weights& weights, const ZImageSpec& spec)
      : linear_(factory.MakeLinear(weights.Scope("all_x_embedder.2-1"),
                                   {spec.token_channels, spec.width()})),
        pad_token_(factory.MakeTable(weights, "x_pad_token", {1, spec.width()})) {}

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    return WithPadToken(linear_->Forward(step.OwnPart(x), step), step.embeddings.at(kImagePadding),
                        pad_token_);
  }

 private:
  std::unique_ptr<nn::Linear> linear_;
  at::Tensor pad_token_;
};

// Attention and the feed-forward layers each lie between two norms.
class ZImageBlock final : public nn::UnarySegment {
 public:
  using Spec = ZImageSpec;

  ZImageBlock(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : projections_(factory, AttentionProjections::ScopesIn(weights.Scope("attention")),
                     {.heads = spec.heads,
                      .head_size = spec.head_size,
                      .bias = false,
                      .epsilon = kQkEpsilon,
                      .tokens = spec.tokens,
                      .per_pixel = spec.tokens != Tokens::kText}),
        attention_(factory.MakeAttention({spec.heads, spec.head_size, KeysOf(spec.tokens)})),
        feed_forward_(
            factory, {weights.Scope("feed_forward.w1"), weights.Scope("feed_forward.w3")},
            weights.Scope("feed_forward.w2"),
            {.channels = spec.width(),
             .hidden_channels = static_cast<int64_t>(static_cast<double>(spec.width()) / 3 * 8),
             .activation = nn::Activation::kSwiglu,
             .bias = false,
             .tokens = spec.tokens,
             .per_pixel = spec.tokens != Tokens::kText}),
        epsilon_(spec.epsilon) {
    for (const char* norm : {"attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2"})
      norms_.push_back(factory.MakeTable(weights.Scope(norm), "weight", {spec.width()}));
    if (spec.tokens == Tokens::kText) return;
    modulation_ = factory.MakeLinear(
        weights.Scope("adaLN_modulation.0"),
        {.in = spec.time_channels(), .out = kModulations * spec.width(), .per_pixel = false});
  }

  const nn::Linear* modulation() const override { return modulation_.get(); }

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    // Alone, the image is the end of the joint sequence.
    const at::Tensor& rope = step.embeddings.at(kJointRope);
    return Apply(x, rope.slice(1, rope.size(1) - x.size(1)), step);
  }

  at::Tensor Apply(const at::Tensor& x, const at::Tensor& rope, Step& step) const {
    const nn::Tensors by = modulation_ ? ModulationOf(*modulation_, step).chunk(kModulations, 1)
                                       : nn::Tensors(kModulations);
    const auto before = [&](const at::Tensor& h, int i, const auto& reader) {
      return kernels::ModulatedNorm(h, {.epsilon = epsilon_, .weight = norms_[i], .scale = by[i]},
                                    reader.InputPrecision(step));
    };
    const auto after = [&](const at::Tensor& h, int i, const at::Tensor& result) {
      return kernels::AddNormalised(h, result, norms_[i], epsilon_, by[i]);
    };
    const at::Tensor mixed =
        Attend(*attention_, projections_.Qkv(before(x, 0, projections_), rope, step), step);
    const at::Tensor h = after(x, 1, projections_.Output(mixed, step, {}));
    return after(h, 3, feed_forward_.Forward(before(h, 2, feed_forward_), step, {}));
  }

 private:
  static constexpr int64_t kModulations = 4;  // A scale or a gate for each norm.
  static constexpr double kQkEpsilon = 1e-5;  // Fixed in diffusers.

  static nn::Attention::Keys KeysOf(Tokens tokens) {
    using Keys = nn::Attention::Keys;
    if (tokens == Tokens::kText) return Keys::kContext;
    return tokens == Tokens::kImage ? Keys::kOwnPixels : Keys::kTextAndImage;
  }

  AttentionProjections projections_;
  std::unique_ptr<nn::Attention> attention_;
  FeedForward feed_forward_;
  nn::Tensors norms_;
  std::unique_ptr<nn::Linear> modulation_;  // Null for the text's.
  double epsilon_;
};

// Refines the text, once for all steps, and puts it before the image.
class ZImageText final : public nn::UnarySegment {
 public:
  ZImageText(const LayerFactory& factory, const Weights& weights, ZImageSpec spec)
      : norm_(factory.MakeTable(weights.Scope("cap_embedder.0"), "weight", {spec.text_channels})),
        linear_(factory.MakeLinear(
            weights.Scope("cap_embedder.1"),
            {.in = spec.text_channels, .out = spec.width(), .per_pixel = false})),
        pad_token_(factory.MakeTable(weights, "cap_pad_token", {1, spec.width()})),
        rope_(spec.rope, weights.options().device()),
        epsilon_(spec.epsilon) {
    spec.tokens = Tokens::kText;
    for (int64_t block = 0; block < spec.refiner_blocks; ++block) {
      blocks_.push_back(
          std::make_unique<ZImageBlock>(factory, weights.Scope("context_refiner", block), spec));
    }
  }

  at::Tensor Precompute(const nn::Conditioning& conditioning, Step& step) const override {
    const at::Tensor text = conditioning.at(kTextConditioning).unsqueeze(2);
    at::Tensor h = WithPadToken(
        linear_->Forward(kernels::ModulatedNorm(text, {.epsilon = epsilon_, .weight = norm_}),
                         step),
        conditioning.at(kTextPadding), pad_token_);
    const at::Tensor rope = rope_.OfText(text.size(1));
    for (const auto& block : blocks_) h = block->Apply(h, rope, step);
    return h;
  }

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    return at::cat({step.OwnText(step.precomputed), x}, 1);
  }

 private:
  at::Tensor norm_;
  std::unique_ptr<nn::Linear> linear_;
  at::Tensor pad_token_;
  AxialRope rope_;
  std::vector<std::unique_ptr<ZImageBlock>> blocks_;
  double epsilon_;
};

class ZImageOutput final : public nn::UnarySegment {
 public:
  using Spec = ZImageSpec;

  ZImageOutput(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : scale_(factory.MakeLinear(
            weights.Scope("adaLN_modulation.1"),
            {.in = spec.time_channels(), .out = spec.width(), .per_pixel = false})),
        linear_(factory.MakeLinear(weights.Scope("linear"), {spec.width(), spec.token_channels})) {}

  at::Tensor Apply(const at::Tensor& x, Step& step) const override {
    constexpr double kEpsilon = 1e-6;  // Fixed in diffusers.
    const at::Tensor scale =
        scale_->Forward(at::silu(step.embeddings.at(nn::kTimeEmbedding)), step);
    const nn::Activations image = kernels::ModulatedNorm(
        x.slice(1, step.text.count), {.epsilon = kEpsilon, .centred = true, .scale = scale});
    return linear_->Forward(image, step).neg_();
  }

 private:
  std::unique_ptr<nn::Linear> scale_, linear_;
};

ZImageSpec ReadZImageSpec(const Config& config) {
  config.Choice("_class_name", {"ZImageTransformer2DModel"});
  config.RequireIfPresent({{"all_f_patch_size", "[1]"},
                           {"all_patch_size", "[2]"},
                           {"qk_norm", "true"},
                           {"siglip_feat_dim", "null"}});
  const int64_t width = config.Size("dim", 3840);
  const int64_t heads = config.Size("n_heads", 30);
  if (width % heads != 0) config.Refuse("n_heads", "must divide dim");
  const double theta = config.Get("rope_theta", 256.0);
  if (theta <= 0) config.Refuse("rope_theta", "must be above 0");
  return {.heads = heads,
          .head_size = width / heads,
          .token_channels = 4 * config.Size("in_channels", 16),
          .text_channels = config.Size("cap_feat_dim", 2560),
          .refiner_blocks = config.Size("n_refiner_layers", 2),
          .epsilon = config.Get("norm_eps", 1e-5),
          .time_scale = config.Get("t_scale", 1000.0),
          .rope = {.axes = AxialRope::ReadAxes(config, "axes_dims", {32, 48, 48}, width / heads),
                   .theta = theta,
                   .text_first = 1,
                   .text_stride = 1}};
}

}  // namespace

nn::Network DescribeZImageTransformer(const Config& config) {
  ZImageSpec spec = ReadZImageSpec(config);
  const ValueShape image = {spec.width()};
  const ValueShape joint = {.channels = spec.width(), .tokens = Tokens::kTextAndImage};
  nn::Network network;
  network.input = {spec.token_channels};
  network.patch_size = 2;
  network.token_multiple = kZTokenMultiple;
  network.conditioning = ZImageShapes(kZImageTextTokens, spec.text_channels);
  network.build_embedder = [spec](const LayerFactory& factory, const Weights& weights) {
    return std::make_unique<ZImageEmbedder>(factory, weights.Scope("t_embedder"), spec);
  };
  network.Add("all_x_embedder", image, [spec](const LayerFactory& factory, const Weights& weights) {
    return std::make_unique<ZImageInput>(factory, weights, spec);
  });
  for (int64_t block = 0; block < spec.refiner_blocks; ++block)
    network.Add<ZImageBlock>(absl::StrCat("noise_refiner.", block), spec, image);
  network.Add("context_refiner", joint,
              [spec](const LayerFactory& factory, const Weights& weights) {
                return std::make_unique<ZImageText>(factory, weights, spec);
              });
  spec.tokens = Tokens::kTextAndImage;
  network.blocks.begin = network.size();
  for (int64_t block = 0; block < config.Size("n_layers", 30); ++block)
    network.Add<ZImageBlock>(absl::StrCat("layers.", block), spec, joint);
  network.blocks.end = network.size();
  network.Add<ZImageOutput>("all_final_layer.2-1", spec, network.input);
  return network;
}

ConditioningShapes ZImageShapes(int64_t tokens, int64_t channels) {
  return {{kTextConditioning, {{ZPadded(tokens), channels}}},
          {kTextPadding, {{ZPadded(tokens)}}},
          {kTokenGrids, TokenGridsShape(kZGrids)}};
}

nn::Conditioning ZImageConditioning(const at::Tensor& text, Extent grid) {
  const int64_t tokens = text.size(1);
  const int64_t padded = ZPadded(tokens);
  const at::Tensor padding = text.new_zeros({1, padded});
  padding.slice(1, tokens).fill_(1);
  // The image comes after the text in time.
  const std::vector<TokenGrid> grids = {{.columns = grid.width, .time = padded + 1},
                                        {.first = grid.pixels()}};
  return {{kTextConditioning, at::constant_pad_nd(text, {0, 0, 0, padded - tokens})},
          {kTextPadding, padding},
          {kTokenGrids, TokenGridsTensor(grids, kZGrids, text.device())}};
}

}  // namespace tessera::models
