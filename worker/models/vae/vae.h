#pragma once

#include <optional>
#include <vector>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

// Between pixels in [-1, 1], at level 0, and the denoiser's latents.
struct Autoencoder {
  nn::Network decoder;
  // Gives the latents' means and then the logarithms of their variances.
  std::optional<nn::Network> encoder;
  // The denoiser's latents are those of these networks, less the shift, times this.
  double scaling_factor = 1;
  double shift_factor = 0;
  // If set, they are standardised instead, by a batch norm over patches of 2x2 with this epsilon.
  std::optional<double> batch_norm_epsilon;
  // Whether diffusers' pipeline for the family would take it out of fp16.
  bool overflows_fp16 = false;
  // If not empty, each channel is standardised by these before the scaling factor applies.
  std::vector<double> latents_mean, latents_std;

  const ValueShape& latent() const { return decoder.input; }
};

// Describes diffusers' AutoencoderKL or AutoencoderKLFlux2. Refuses any option that is not
// implemented.
Autoencoder DescribeVae(const weights::Config& config);
// The same for a family that reads `latents_mean` and `latents_std`, which that refuses.
Autoencoder DescribeStandardisedVae(const weights::Config& config);

}  // namespace tessera::models
