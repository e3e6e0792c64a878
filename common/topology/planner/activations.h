// The most memory that one pass over a network takes on a rank, beside its weights. This repeats
// what the segments and the plain kernels allocate, which is no less than the fused ones do.
// Attention never holds its scores, on any device.
#pragma once

#include <cstdint>

#include "common/base/choices.h"
#include "common/topology/layout.h"
#include "common/topology/model_shape.h"

namespace tessera::planner {

// What decides the copies that a device's kernels make.
struct Backend {
  bool is_cpu = false;
  bool is_fused = true;
  bool unfolds = false;  // Its convolutions copy each input once for each of the filter's taps.
  int64_t value_bytes = 2;
};

struct Pass {
  Backend backend;
  Extent whole;
  Extent part;            // Of the rank that has most.
  bool in_bands = false;  // Whether the parts exchange halos, keys and values.
  int64_t rows = 1;
  int tensor_ranks = 1;
  TensorScope tensor_scope = TensorScope::kAll;
  int bands = 1;              // Those that are not empty.
  bool trades_heads = false;  // In place of keys and values, as `sequence` does.
  int64_t text_tokens = 0;    // Of a whole row.

  // Of that part and all the rows.
  int64_t BytesOf(const ValueShape& value) const {
    return rows * value.ExtentIn({part, Share(text_tokens, 0, bands).count}).pixels() *
           value.channels * backend.value_bytes;
  }
};

// Of nn::Stage::Forward, with its inputs and outputs.
int64_t StageBytes(const NetworkShape& network, SegmentRange range, const Pass& pass);
// Of nn::TiledNetwork::Forward.
int64_t TiledBytes(const NetworkShape& network, const Pass& pass, int64_t tile_values);
// Of nn::Stage::Stream, whose taker needs `frame_bytes` more for each frame that it is given at
// once.
int64_t StreamedBytes(const NetworkShape& network, const Pass& pass, int64_t frames,
                      int64_t tile_values, int64_t frame_bytes);
// What displaced bands keep from step to step.
int64_t StaleCacheBytes(const NetworkShape& network, SegmentRange range, const Pass& pass);

}  // namespace tessera::planner
