#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <ATen/ATen.h>

#include "common/topology/model_shape.h"

namespace tessera::nn {

class Adapter;

using Tensors = std::vector<at::Tensor>;
using NamedTensors = std::map<std::string, at::Tensor>;

// What a parallel mode's layers share during one pass. Only that mode knows what is in it.
class ModeState {
 public:
  virtual ~ModeState() = default;

  // Makes [batch, count] of some of a result's columns.
  using Columns = std::function<at::Tensor(int64_t first, int64_t count)>;
  // All `count` columns of a result that is the same on all the mode's ranks, which may therefore
  // make some each.
  virtual at::Tensor ShareOut(int64_t count, const Columns& make) const { return make(0, count); }
};

// What a network keeps of one sequence that it is given part by part: a text's keys and values, or
// the frames that a convolution in time has yet to read again.
struct History {
  int64_t capacity = 0;                    // The length that a text may reach...
  int64_t length = 0;                      // ...and that it had before this pass.
  bool ends = false;                       // Whether this is the last of a video's parts.
  std::map<const void*, at::Tensor> kept;  // By the module that keeps it.
};

// One pass of a batch through a network. Layers keep no state of their own: whatever belongs to
// the requests reaches them through here.
struct Step {
  // The part of the image that this rank computes, at level 0.
  Extent extent;
  int64_t first_row = 0;   // Of that part.
  Share text = {0, 0, 1};  // Its part of the text, where that is a stream beside the image's.
  ModeState* mode = nullptr;
  const Adapter* adapter = nullptr;  // Of every row.
  // One for each text, or one for the video whose frames are the batch. None for whole sequences.
  std::span<History* const> histories;

  // Set by the Stage.
  NamedTensors embeddings;  // From the network's Embedder.
  at::Tensor modulation;    // By the running segment's modulation(), if that has been applied.
  int level = 0;            // Of the running segment's first output.
  at::Tensor precomputed;   // [batch, ...]: by the running segment, for each row.

  // Of a whole image at level 0, such as a network's input.
  at::Tensor OwnPart(const at::Tensor& whole) const {
    return whole.narrow(1, first_row, extent.height);
  }
  // Of [batch, text tokens, ...].
  at::Tensor OwnText(const at::Tensor& whole) const {
    return whole.narrow(1, text.first, text.count);
  }
};

}  // namespace tessera::nn
