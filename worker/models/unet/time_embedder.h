#pragma once

#include <cstdint>

#include "worker/nn/network.h"
#include "worker/weights/config.h"

namespace tessera::models {

// The conditioning of SDXL's added embedding: [channels], and in fp32 the original size, the crop's
// corner and the target size.
inline constexpr char kPooledText[] = "pooled_text";
inline constexpr char kSizeIds[] = "size_ids";
// That of a UNet with a guidance embedding: sinusoids of the scale, [time_cond_proj_dim].
inline constexpr char kGuidanceWaves[] = "guidance_waves";

// Gives a UNet, or a ControlNet, of that first width its time embedder, and declares the
// conditioning of any added or guidance embedding. Returns the embedding's channels.
int64_t AddTimeEmbedder(nn::Network& network, const weights::Config& config, int64_t first_width);

}  // namespace tessera::models
