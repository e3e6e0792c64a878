// A batch's pass through part of a stage, as a function of tensors. What differs between requests
// is among its arguments, so that one recording of it serves any rows.
#pragma once

#include <functional>

#include "worker/parallel/replay.h"

namespace tessera::parallel {

// The caller sets the step's extent, and what its mode needs.
using StagePass = std::function<Tensors(const Tensors& arguments, nn::Step& step)>;

// It holds on to none of the rows, and `stage` must outlast it.
StagePass PassOf(const nn::Stage& stage, SegmentRange part, const Batch& batch);

// `inputs` are as for nn::Stage::Forward.
Tensors ArgumentsOf(SegmentRange part, const Tensors& inputs, const Batch& batch);

// All that settles the arguments' shapes and the work.
GraphKey GraphKeyOf(SegmentRange part, const Tensors& inputs, const Batch& batch);

}  // namespace tessera::parallel
