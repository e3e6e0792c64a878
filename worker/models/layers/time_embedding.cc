#include "worker/models/layers/time_embedding.h"

#include <cmath>
#include <optional>

#include "worker/models/layers/blocks.h"

namespace tessera::models {
Sinusoids::Sinusoids(const Spec& spec, at::Device device) : cosine_first_(spec.cosine_first) {
  const int64_t half = spec.channels / 2;
  const at::Tensor exponents = -std::log(10000.0) * at::arange(half, at::kFloat);
  frequencies_ = (exponents / (static_cast<double>(half) - spec.frequency_shift)).exp().to(device);
}

at::Tensor Sinusoids::operator()(const at::Tensor& values) const {
  const at::Tensor angles = values.unsqueeze(-1) * frequencies_;
  return cosine_first_ ? at::cat({angles.cos(), angles.sin()}, -1)
                       : at::cat({angles.sin(), angles.cos()}, -1);
}

EmbeddingMlp::EmbeddingMlp(const LayerFactory& factory, const Weights& weights, int64_t in,
                           int64_t out, nn::Activation activation)
    : first_(factory.MakeLinear(weights.Scope("linear_1"),
                                {.in = in, .out = out, .activation = activation})),
      second_(factory.MakeLinear(weights.Scope("linear_2"), {out, out})) {}

at::Tensor EmbeddingMlp::Forward(const at::Tensor& x, Step& step,
                                 const nn::Epilogue& epilogue) const {
  return second_->Forward(first_->Forward(x, step), step, epilogue);
}

namespace {

class UnetTimeEmbedder final : public nn::TimeEmbedder {
 public:
  struct Spec {
    Sinusoids::Spec timestep;
    int64_t channels = 0;
    Sinusoids::Spec sizes;
    int64_t added_channels = 0;  // 0 without SDXL's added embedding.
  };

  UnetTimeEmbedder(const LayerFactory& factory, const Weights& weights, const Spec& spec)
      : timestep_waves_(spec.timestep, weights.options().device()),
        size_waves_(spec.sizes, weights.options().device()),
        time_(factory, weights.Scope("time_embedding"), spec.timestep.channels, spec.channels),
        dtype_(weights.options().dtype().toScalarType()) {
    if (spec.added_channels > 0) {
      added_.emplace(factory, weights.Scope("add_embedding"), spec.added_channels, spec.channels);
    }
  }

  at::Tensor Precompute(const at::Tensor& vector, Step& step) const override {
    if (!added_) return vector.narrow(1, 0, 0).to(dtype_);
    const at::Tensor pooled_text = vector.slice(1, 0, -kSizeConditions);
    const at::Tensor sizes = size_waves_(vector.slice(1, -kSizeConditions)).flatten(1);
    return added_->Forward(at::cat({pooled_text, sizes}, 1).to(dtype_), step, {});
  }

  at::Tensor Forward(const at::Tensor& timesteps, const at::Tensor& memory,
                     Step& step) const override {
    const at::Tensor waves = timestep_waves_(timesteps).to(dtype_);
    return at::silu(time_.Forward(waves, step, {.residual = added_ ? memory : at::Tensor()}));
  }

 private:
  Sinusoids timestep_waves_, size_waves_;
  EmbeddingMlp time_;
  std::optional<EmbeddingMlp> added_;
  at::ScalarType dtype_;
};

}  // namespace

int64_t AddTimeEmbedder(nn::Network& network, const Config& config, int64_t first_width) {
  config.RequireIfPresent({{"addition_embed_type", R"("text_time")"},
                           {"class_embed_type", "null"},
                           {"num_class_embeds", "null"},
                           {"time_cond_proj_dim", "null"},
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
    network.vector_size = spec.added_channels - kSizeConditions * (spec.sizes.channels - 1);
  }
  network.build_time_embedder = [spec](const LayerFactory& factory, const Weights& weights) {
    return std::make_unique<UnetTimeEmbedder>(factory, weights, spec);
  };
  return spec.channels;
}

}  // namespace tessera::models
