#pragma once

#include <cstdint>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

inline constexpr int64_t kFluxTextTokens = 512;

// Conditioning beside the text and one of kTokenGrids: CLIP's pooled output, and for a model that
// embeds it the guidance scale, [1] in fp32.
inline constexpr char kFluxPooledText[] = "pooled";
inline constexpr char kFluxGuidance[] = "guidance";

// Describes diffusers' FluxTransformer2DModel.
nn::Network DescribeFluxTransformer(const weights::Config& config);

}  // namespace tessera::models
