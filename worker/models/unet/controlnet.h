#pragma once

#include <cstdint>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

// After Zhang et al., ICCV 2023.
struct ControlNet {
  // From a control image, in [0, 1], to the hint, which has the latents' extent.
  nn::Network hint_embedder;
  // Reads the latents and the hint side by side. Its residuals fit the UNet's residual sites.
  nn::Network network;
};

// Describes diffusers' ControlNetModel for a UNet whose latents are at `latent`'s level. Refuses
// any option that is not implemented, and one made for another UNet.
ControlNet DescribeControlNet(const weights::Config& config, const NetworkShape& unet,
                              const ValueShape& latent);

}  // namespace tessera::models
