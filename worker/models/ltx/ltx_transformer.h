#pragma once

#include <cstdint>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

inline constexpr int64_t kLtxTextTokens = 128;

// Describes diffusers' LTXVideoTransformer3DModel (HaCohen et al., 2024), on activations of
// [batch, tokens, 1, channels]. Refuses any option that is not implemented.
nn::Network DescribeLtxTransformer(const weights::Config& config);

// Its Conditioning::vector, on the CPU: where each token lies in space and time, and how many of
// the text's tokens are not padding. `picture` is in pixels, and `latent` gives a token's size.
at::Tensor LtxVector(Extent image, const ValueShape& latent, int frame_rate, int64_t text_tokens);

}  // namespace tessera::models
