#pragma once

#include <cstdint>

namespace tessera {

struct Extent {
  int64_t height = 0;
  int64_t width = 0;

  static Extent Square(int64_t side) { return {side, side}; }

  // The extent after `level` halvings, each rounding up, as a strided convolution does.
  Extent AtLevel(int level) const {
    const int64_t scale = int64_t{1} << level;
    return {(height + scale - 1) / scale, (width + scale - 1) / scale};
  }
  Extent Transposed() const { return {width, height}; }
  int64_t pixels() const { return height * width; }

  bool operator==(const Extent&) const = default;
};

// A video's frames after `level` halvings in time, which the first frame sits out.
inline int64_t FramesAtLevel(int64_t frames, int level) { return ((frames - 1) >> level) + 1; }

}  // namespace tessera
