#pragma once

#include <cstdint>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

inline constexpr int64_t kZImageTextTokens = 512;  // At most.

// Describes diffusers' ZImageTransformer2DModel. Unlike that, it takes the scheduler's timestep and
// returns the velocity that the scheduler takes.
nn::Network DescribeZImageTransformer(const weights::Config& config);

// For a prompt of so many tokens, each of `channels`.
ConditioningShapes ZImageShapes(int64_t tokens, int64_t channels);
// text: [1, tokens, channels]. `grid` is the image's, in tokens.
nn::Conditioning ZImageConditioning(const at::Tensor& text, Extent grid);

}  // namespace tessera::models
