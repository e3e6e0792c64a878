#include "worker/models/unet/time_embedder.h"

#include <optional>

#include "worker/models/layers/blocks.h"
#include "worker/models/layers/time_embedding.h"
#include "worker/models/layers/transformer.h"

namespace tessera::models {
namespace {

class UnetTimeEmbedder final : public nn::Embedder {
 public:
  struct Spec {
    Sinusoids::Spec timestep;
    int64_t channels = 0;
    Sinusoids::Spec sizes;
    int64_t added_channels = 0;     // 0 without SDXL's added embedding.
    int64_t guidance_channels = 0;  // 0 without a guidance embedding.
  };

  UnetTimeEmbedder(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : timestep_waves_(spec.timestep, weights.options().device()),
        size_waves_(spec.sizes, weights.options().device()),
        time_(factory, weights.Scope("time_embedding"), spec.timestep.channels, spec.channels),
        dtype_(weights.options().dtype().toScalarType()) {
    if (spec.added_channels > 0) {
      added_.emplace(factory, weights.Scope("add_embedding"), spec.added_channels, spec.channels);
    }
    if (spec.guidance_channels > 0) {
      guidance_ = factory.MakeLinear(
          weights.Scope("time_embedding.cond_proj"),
          {.in = spec.guidance_channels, .out = spec.timestep.channels, .bias = false});
    }
  }

  nn::NamedTensors Precompute(const nn::Conditioning& conditioning, Step& step) const override {
    nn::NamedTensors made;
    if (guidance_) made[kGuided] = guidance_->Forward(conditioning.at(kGuidanceWaves), step);
    if (conditioning.contains(kImagePromptScales))
      made[kImagePromptScales] = conditioning.at(kImagePromptScales);
    if (!added_) return made;
    const at::Tensor sizes = size_waves_(conditioning.at(kSizeIds)).flatten(1).to(dtype_);
    made[kAdded] = added_->Forward(at::cat({conditioning.at(kPooledText), sizes}, 1), step, {});
    return made;
  }

  nn::NamedTensors Forward(const at::Tensor& timesteps, const nn::NamedTensors& precomputed,
                           Step& step) const override {
    const at::Tensor waves = timestep_waves_(timesteps).to(dtype_);
    if (guidance_) waves.add_(precomputed.at(kGuided));
    const at::Tensor added = added_ ? precomputed.at(kAdded) : at::Tensor();
    nn::NamedTensors embeddings = {
        {nn::kTimeEmbedding, at::silu(time_.Forward(waves, step, {.residual = added}))}};
    if (precomputed.contains(kImagePromptScales))
      embeddings[kImagePromptScales] = precomputed.at(kImagePromptScales);
    return embeddings;
  }

 private:
  static constexpr char kAdded[] = "added";
  static constexpr char kGuided[] = "guided";

  Sinusoids timestep_waves_, size_waves_;
  EmbeddingMlp time_;
  std::optional<EmbeddingMlp> added_;
  std::unique_ptr<nn::Linear> guidance_;
  at::ScalarType dtype_;
};

}  // namespace

int64_t AddTimeEmbedder(nn::Network& network, const Config& config, int64_t first_width) {
  config.RequireIfPresent({{"addition_embed_type", R"("text_time")"},
                           {"class_embed_type", "null"},
                           {"num_class_embeds", "null"},
                           {"time_embedding_act_fn", "null"},
                           {"time_embedding_type", R"("positional")"},
                           {"timestep_post_act", "null"}});
  UnetTimeEmbedder::Spec spec = {
      .timestep = {first_width, config.Get("freq_shift", 0.0), config.Get("flip_sin_to_cos", true)},
      .channels = config.Size("time_embedding_dim", 4 * first_width)};
  if (config.Has("addition_embed_type")) {
    spec.sizes = spec.timestep;
    spec.sizes.channels = config.Size("addition_time_embed_dim", 0);
    spec.added_channels = config.Size("projection_class_embeddings_input_dim", 0);
    constexpr int64_t kSizes = 6;
    network.conditioning[kPooledText] = {{spec.added_channels - kSizes * spec.sizes.channels}};
    network.conditioning[kSizeIds] = {{kSizes}, /*is_fp32=*/true};
  }
  if (const std::string key = "time_cond_proj_dim"; config.Has(key)) {
    spec.guidance_channels = config.Size(key, 0);
    if (spec.guidance_channels < 4 || spec.guidance_channels % 2 != 0)
      config.Refuse(key, "must be even, and at least 4");
    network.conditioning[kGuidanceWaves] = {{spec.guidance_channels}};
  }
  network.build_embedder = [spec](const LayerFactory& factory, const Weights& weights) {
    return std::make_unique<UnetTimeEmbedder>(factory, weights, spec);
  };
  return spec.channels;
}

}  // namespace tessera::models
