#include "worker/models/vae/latent_scale.h"

namespace tessera::models {
namespace {

// A preview's sides may be odd.
at::Tensor RepeatedOver(const at::Tensor& latents, const at::Tensor& patch) {
  const int64_t height = latents.size(1);
  const int64_t width = latents.size(2);
  return patch.repeat({1, (height + 1) / 2, (width + 1) / 2, 1})
      .narrow(1, 0, height)
      .narrow(2, 0, width);
}

}  // namespace

LatentScale::LatentScale(const Autoencoder& autoencoder, const nn::Weights& weights)
    : factor_(autoencoder.scaling_factor), shift_(autoencoder.shift_factor) {
  const int64_t channels = autoencoder.latent().channels;
  if (!autoencoder.latents_mean.empty()) {
    const auto patch = [&](const at::Tensor& values) {
      return values.to(weights.options()).expand({1, 2, 2, channels});
    };
    mean_ = patch(at::tensor(autoencoder.latents_mean));
    deviation_ = patch(at::tensor(autoencoder.latents_std) / factor_);
  }
  if (!autoencoder.batch_norm_epsilon) return;
  const auto read = [&](const char* name) {
    return weights.Scope("bn")
        .Read(name, {4 * channels})
        .view({1, channels, 2, 2})
        .permute({0, 2, 3, 1});
  };
  mean_ = read("running_mean");
  // --random-weights draws variances of either sign.
  deviation_ = (read("running_var").clamp_min(0) + *autoencoder.batch_norm_epsilon).sqrt();
}

at::Tensor LatentScale::ToDenoiser(const at::Tensor& latents) const {
  return SpreadToDenoiser(mean_.defined() ? latents - RepeatedOver(latents, mean_)
                                          : latents - shift_);
}

at::Tensor LatentScale::SpreadToDenoiser(const at::Tensor& deviations) const {
  return mean_.defined() ? deviations / RepeatedOver(deviations, deviation_) : deviations * factor_;
}

at::Tensor LatentScale::ToAutoencoder(const at::Tensor& latents) const {
  if (mean_.defined())
    return at::addcmul(RepeatedOver(latents, mean_), latents, RepeatedOver(latents, deviation_));
  return shift_ == 0 ? latents / factor_ : latents / factor_ + shift_;
}

}  // namespace tessera::models
