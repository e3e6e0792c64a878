#pragma once

#include <cstdint>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

// Original size, crop corner and target size: the numbers that end SDXL's conditioning vector.
inline constexpr int64_t kSizeConditions = 6;

// Describes diffusers' UNet2DConditionModel with SDXL's added embedding. Its conditioning vector is
// the pooled text, then the size conditions. Refuses any option that is not implemented.
nn::Network DescribeUnet(const weights::Config& config, int64_t context_tokens);

}  // namespace tessera::models
