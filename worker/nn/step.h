#pragma once

#include <ATen/ATen.h>

#include "common/extent.h"

namespace tessera::nn {

class Adapter;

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
  int64_t first_row = 0;  // Of that part.
  ModeState* mode = nullptr;
  const Adapter* adapter = nullptr;  // Of every row.

  // Set by the Stage.
  at::Tensor time;    // [batch, time channels]: the activated timestep embedding.
  int level = 0;      // Of the running segment's output.
  at::Tensor memory;  // [batch, n]: what the running segment remembered of each row's text.

  // Of a whole picture at level 0, such as a network's input.
  at::Tensor OwnPart(const at::Tensor& whole) const {
    return whole.narrow(1, first_row, extent.height);
  }
};

}  // namespace tessera::nn
