// Decoding for a picture that does not fit in memory whole.
#pragma once

#include <cstdint>
#include <functional>

#include <ATen/ATen.h>

namespace tessera::engine {

inline constexpr int64_t kTileSide = 64;  // In latents.

// Decodes overlapping tiles of `latents`, [1, height, width, channels], and fades each into the
// next. A tile has its own norms and attention, so the result is only near the whole picture's.
at::Tensor DecodeInTiles(const at::Tensor& latents,
                         const std::function<at::Tensor(const at::Tensor&)>& decode);

}  // namespace tessera::engine
