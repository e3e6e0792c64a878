#pragma once

#include <cstdint>

namespace tessera::kernels {

enum class Activation : uint8_t {
  kNone,
  kSilu,
  kGelu,
  kTanhGelu,
  kQuickGelu,
  kGeglu,   // The first half of the channels times GELU of the second.
  kSwiglu,  // SiLU of the first half times the second.
};

// Whether it halves the channels.
constexpr bool IsGated(Activation activation) {
  return activation == Activation::kGeglu || activation == Activation::kSwiglu;
}

}  // namespace tessera::kernels
