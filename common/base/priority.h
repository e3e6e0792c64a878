#pragma once

#include <cstdint>

namespace tessera {

// Of a request, in rising order.
enum class Priority : uint8_t { kLow, kNormal, kHigh };
inline constexpr int kPriorities = 3;

}  // namespace tessera
