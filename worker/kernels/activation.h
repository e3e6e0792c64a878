#pragma once

#include <cstdint>

namespace tessera::kernels {

enum class Activation : uint8_t {
  kNone,
  kSilu,
  kGelu,
  kTanhGelu,
  kQuickGelu,
  kGeglu,  // The first half of the channels times GELU of the second.
};

}  // namespace tessera::kernels
