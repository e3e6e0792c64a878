#include "worker/models/ip_adapter/image_projection.h"

#include <algorithm>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>

#include "worker/models/layers/transformer.h"
#include "worker/weights/model_error.h"

namespace tessera::models {
namespace {

constexpr int64_t kResamplerHeadSize = 64;

class LinearImageProjection final : public ImageProjection {
 public:
  LinearImageProjection(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : linear_(factory.MakeLinear(weights.Scope("proj"), {spec.in, spec.tokens * spec.out})),
        norm_(factory.MakeLayerNorm(weights.Scope("norm"), {spec.out})),
        tokens_(spec.tokens) {}

  at::Tensor Forward(const at::Tensor& x, Step& step) const override {
    return norm_->Forward(linear_->Forward(x, step).view({1, tokens_, -1}));
  }

 private:
  std::unique_ptr<nn::Linear> linear_;
  std::unique_ptr<nn::LayerNorm> norm_;
  int64_t tokens_;
};

class PerTokenImageProjection final : public ImageProjection {
 public:
  PerTokenImageProjection(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : first_(factory.MakeLinear(
            weights.Scope("proj.0"),
            {.in = spec.in, .out = spec.hidden_channels, .activation = nn::Activation::kGelu})),
        second_(factory.MakeLinear(weights.Scope("proj.2"), {spec.hidden_channels, spec.out})),
        norm_(factory.MakeLayerNorm(weights.Scope("proj.3"), {spec.out})) {}

  at::Tensor Forward(const at::Tensor& x, Step& step) const override {
    return norm_->Forward(second_->Forward(first_->Forward(x, step), step));
  }

 private:
  std::unique_ptr<nn::Linear> first_, second_;
  std::unique_ptr<nn::LayerNorm> norm_;
};

// The queries attend to the image's tokens and to each other.
class ResamplerLayer {
 public:
  ResamplerLayer(const LayerFactory& factory, const Weights& weights,
                 const ImageProjection::Spec& spec)
      : image_norm_(factory.MakeLayerNorm(weights.Scope("0.norm1"), {spec.channels})),
        query_norm_(factory.MakeLayerNorm(weights.Scope("0.norm2"), {spec.channels})),
        attention_(
            factory.MakeAttention({spec.heads, kResamplerHeadSize, nn::Attention::Keys::kContext})),
        feed_forward_norm_(factory.MakeLayerNorm(weights.Scope("1.0"), {spec.channels})),
        feed_forward_(factory, weights.Scope("1"),
                      {.channels = spec.channels,
                       .hidden_channels = spec.hidden_channels,
                       .activation = nn::Activation::kGelu,
                       .names = {"1", "3"},
                       .bias = false}) {
    const int64_t width = spec.heads * kResamplerHeadSize;
    const auto linear = [&](const char* scope, int64_t in, int64_t out) {
      return factory.MakeLinear(weights.Scope(scope), {.in = in, .out = out, .bias = false});
    };
    query_ = linear("0.to_q", spec.channels, width);
    key_value_ = linear("0.to_kv", spec.channels, 2 * width);
    out_ = linear("0.to_out", width, spec.channels);
  }

  at::Tensor Forward(const at::Tensor& queries, const at::Tensor& image, Step& step) const {
    const at::Tensor normal = query_norm_->Forward(queries);
    const at::Tensor both = at::cat({image_norm_->Forward(image), normal}, 1);
    const at::Tensor mixed = attention_->Forward(
        query_->Forward(normal, step), key_value_->Forward(both, step), /*key_bias=*/{}, step);
    const at::Tensor h = out_->Forward(mixed, step, {.residual = queries});
    return feed_forward_.Forward(feed_forward_norm_->Forward(h), step, {.residual = h});
  }

 private:
  std::unique_ptr<nn::LayerNorm> image_norm_, query_norm_;
  std::unique_ptr<nn::Linear> query_, key_value_, out_;
  std::unique_ptr<nn::Attention> attention_;
  std::unique_ptr<nn::LayerNorm> feed_forward_norm_;
  FeedForward feed_forward_;
};

// After Alayrac et al., Flamingo, 2022.
class PerceiverResampler final : public ImageProjection {
 public:
  PerceiverResampler(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : queries_(weights.Get("latents", {1, spec.tokens, spec.channels})),
        in_(factory.MakeLinear(weights.Scope("proj_in"), {spec.in, spec.channels})),
        out_(factory.MakeLinear(weights.Scope("proj_out"), {spec.channels, spec.out})),
        norm_(factory.MakeLayerNorm(weights.Scope("norm_out"), {spec.out})) {
    for (int64_t i = 0; i < spec.layers; ++i)
      layers_.emplace_back(factory, weights.Scope("layers", i), spec);
  }

  at::Tensor Forward(const at::Tensor& x, Step& step) const override {
    const at::Tensor image = in_->Forward(x, step);
    at::Tensor h = queries_;
    for (const ResamplerLayer& layer : layers_) h = layer.Forward(h, image, step);
    return norm_->Forward(out_->Forward(h, step));
  }

 private:
  at::Tensor queries_;
  std::unique_ptr<nn::Linear> in_, out_;
  std::unique_ptr<nn::LayerNorm> norm_;
  std::vector<ResamplerLayer> layers_;
};

}  // namespace

ImageProjection::Spec ImageProjection::Spec::Read(const weights::WeightFiles& file) {
  const std::string prefix = absl::StrCat(kImageProjectionScope, ".");
  const auto has = [&](const std::string& name) { return file.HasUnder(prefix + name); };
  const auto size = [&](const std::string& name, int dim) {
    return file.SizeOf(prefix + name, dim);
  };
  if (has("perceiver_resampler.") || (has("proj.0.") && has("norm."))) {
    throw weights::ModelError(file.path,
                              "is an IP-Adapter FaceID, which needs InsightFace and is not "
                              "implemented: use ip-adapter-plus-face");
  }
  if (has("latents")) {
    Spec spec = {
        .kind = Kind::kResampler,
        .in = size("proj_in.weight", 1),
        .out = size("proj_out.weight", 0),
        .tokens = size("latents", 1),
        .hidden_channels = size("layers.0.1.1.weight", 0),
        .channels = size("latents", 2),
        .heads = std::max<int64_t>(1, size("layers.0.0.to_q.weight", 0) / kResamplerHeadSize)};
    while (has(absl::StrCat("layers.", spec.layers, "."))) ++spec.layers;
    return spec;
  }
  if (has("proj.3.")) {
    return {.kind = Kind::kPerToken,
            .in = size("proj.0.weight", 1),
            .out = size("proj.3.weight", 0),
            .hidden_channels = size("proj.0.weight", 0)};
  }
  const int64_t out = size("norm.weight", 0);
  return {.in = size("proj.weight", 1), .out = out, .tokens = size("proj.weight", 0) / out};
}

std::unique_ptr<ImageProjection> ImageProjection::Make(const LayerFactory& factory,
                                                       const Weights& weights, const Spec& spec) {
  const Weights own = weights.Scope(kImageProjectionScope);
  if (spec.kind == Kind::kResampler)
    return std::make_unique<PerceiverResampler>(factory, own, spec);
  if (spec.kind == Kind::kPerToken)
    return std::make_unique<PerTokenImageProjection>(factory, own, spec);
  return std::make_unique<LinearImageProjection>(factory, own, spec);
}

}  // namespace tessera::models
