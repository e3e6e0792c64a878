#pragma once

#include <cstdint>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

// Original size, crop corner and target size: the numbers that end SDXL's conditioning vector.
inline constexpr int64_t kSizeConditions = 6;

// Gives a UNet, or a ControlNet, of that first width its time embedder. With SDXL's added embedding
// the conditioning vector is the pooled text and then the size conditions; otherwise it is empty.
// Returns the embedding's channels.
int64_t AddTimeEmbedder(nn::Network& network, const weights::Config& config, int64_t first_width);

}  // namespace tessera::models
