#pragma once

#include <cstdint>

#include <ATen/ATen.h>

namespace tessera::nn {

struct Extent {
  int64_t height = 0;
  int64_t width = 0;

  // The extent after `level` halvings, each rounding up, as a strided convolution does.
  Extent AtLevel(int level) const {
    const int64_t scale = int64_t{1} << level;
    return {(height + scale - 1) / scale, (width + scale - 1) / scale};
  }

  bool operator==(const Extent&) const = default;
};

// What a parallel mode's layers share during one pass. Only that mode knows what is in it.
class ModeState {
 public:
  virtual ~ModeState() = default;
};

// One pass of a batch through a network. Layers keep no state of their own: whatever belongs to
// the requests reaches them through here.
struct Step {
  // The part of the picture that this rank computes, at level 0.
  Extent extent;
  ModeState* mode = nullptr;

  // Set by the Stage.
  at::Tensor time;    // [batch, time channels]: the activated timestep embedding.
  int level = 0;      // Of the running segment's output.
  at::Tensor memory;  // [batch, n]: what the running segment remembered of each row's text.
};

}  // namespace tessera::nn
