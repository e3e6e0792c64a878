#pragma once

#include "worker/models/vae/vae.h"

namespace tessera::models {

// Between an autoencoder's latents and the denoiser's. Both are [frames, height, width, channels],
// in fp32.
class LatentScale {
 public:
  // `weights` are the autoencoder's, in fp32.
  LatentScale(const Autoencoder& autoencoder, const nn::Weights& weights);

  at::Tensor ToDenoiser(const at::Tensor& latents) const;
  // Of their standard deviations.
  at::Tensor SpreadToDenoiser(const at::Tensor& deviations) const;
  at::Tensor ToAutoencoder(const at::Tensor& latents) const;

 private:
  double factor_;
  double shift_;
  // [1, 2, 2, channels], repeated over the image. Undefined unless they are standardised.
  at::Tensor mean_;
  at::Tensor deviation_;
};

}  // namespace tessera::models
