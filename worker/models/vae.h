#pragma once

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

struct VaeDecoder {
  // From latents, at its input's level, to pixels in [-1, 1], at level 0.
  nn::Network network;
  // The denoiser's latents are the network's input times this.
  double scaling_factor = 1;
  bool overflows_fp16 = false;
};

// Describes the decoder of diffusers' AutoencoderKL. Refuses any option that is not implemented.
VaeDecoder DescribeVaeDecoder(const weights::Config& config);

}  // namespace tessera::models
