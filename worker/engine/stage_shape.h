// What the planner is told of a rank.
#pragma once

#include "common/topology/planner/memory.h"
#include "worker/tasks/model_spec.h"

namespace tessera::engine {

// All but the room. `model` has a decoder; `options` are the denoiser's.
planner::StageShape ShapeOfStage(const tasks::ModelSpec& model, SegmentRange range,
                                 const at::TensorOptions& options, bool is_fused);
}  // namespace tessera::engine
