#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace tessera::kernels {

// One of several ways to compute a layer.
struct Way {
  std::string name;
  bool is_promising = true;  // Worth timing at the layer's sizes.
};

inline constexpr std::string_view kPlainWay = "plain";

// Counts that agree in their first four bits share a choice, so that a new size or batch seldom
// needs one.
inline int64_t RoundedCount(int64_t count) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count) | 8) / 8);
  return (count + step - 1) / step * step;
}

}  // namespace tessera::kernels
