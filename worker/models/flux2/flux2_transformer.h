#pragma once

#include <cstdint>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

inline constexpr int64_t kFlux2TextTokens = 512;
inline constexpr int kFlux2References = 4;

// Describes diffusers' Flux2Transformer2DModel, without a guidance embedding. Its conditioning is
// the text, and kTokenGrids for the image and each reference.
nn::Network DescribeFlux2Transformer(const weights::Config& config);

}  // namespace tessera::models
