#pragma once

#include <cstdint>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

inline constexpr int64_t kLtxTextTokens = 128;

// Describes diffusers' LTXVideoTransformer3DModel (HaCohen et al., 2024), on activations of
// [batch, tokens, 1, channels]. Refuses any option that is not implemented.
nn::Network DescribeLtxTransformer(const weights::Config& config);

// Its conditioning. text: [1, kLtxTextTokens, channels], of which `text_tokens` are not padding.
// `size` is the video's in pixels, and `latent` gives a token's.
nn::Conditioning LtxConditioning(const at::Tensor& text, int64_t text_tokens, Extent size,
                                 const ValueShape& latent, int frame_rate);

}  // namespace tessera::models
