// What the families share whose transformers read patches of a VAE's latents.
#pragma once

#include "worker/models/diffusion_model.h"

namespace tessera::models {

// The components "transformer", "vae" and "scheduler". The model still needs its text encoders, its
// guidance, and any defaults but the size.
DiffusionModel OpenPatchDiffusion(const weights::ModelSource& source,
                                  nn::Network (*describe)(const weights::Config&));

// The rows and columns of tokens that an image of so many pixels has. `token_side` is the model's
// size_multiple.
inline Extent GridOf(Extent size, int64_t token_side) {
  return {size.height / token_side, size.width / token_side};
}

}  // namespace tessera::models
