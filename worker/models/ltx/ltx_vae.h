#pragma once

#include "worker/models/vae/vae.h"

namespace tessera::models {

// Describes the decoder of diffusers' AutoencoderKLLTXVideo as of LTX-Video 0.9, and refuses any
// option that is not implemented. The batch is a video's frames, given through nn::Stage::Stream.
// Nothing in it is normalised across pixels, so pieces of any length give the same frames.
Autoencoder DescribeLtxVae(const weights::Config& config);

}  // namespace tessera::models
