// Ways of storing numbers that LibTorch cannot read, or only slowly.
#pragma once

#include <cstdint>

namespace tessera::weights {

// Each `values` consecutive elements of a tensor lie in a block of `bytes`.
struct BlockFormat {
  int64_t values;
  int64_t bytes;
  // `blocks` need not be aligned.
  void (*decode)(const uint8_t* blocks, int64_t count, float* out);
};

}  // namespace tessera::weights
