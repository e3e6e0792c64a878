#pragma once

#include <cstdint>

namespace tessera::kernels {

// Where a band's group norm takes its statistics from.
enum class MomentAge : uint8_t {
  kFresh,      // The table, which is of this step.
  kStale,      // Its own moments, and the other bands' of the previous step.
  kCorrected,  // All of the previous step, moved as far as its own have since.
};

}  // namespace tessera::kernels
