#pragma once

#include "common/topology/planner/memory.h"

namespace tessera::planner {

// Whether the first stage should keep its text encoders on the device. `stage.room_bytes` is what
// it would have free with them there, and may be negative. The job must fit, and its steps twice
// over, since the graphs and other jobs need room too.
inline bool TextEncodersFit(const StageShape& stage, const Layout& layout, const JobShape& job) {
  const MemoryPlan plan = PlanMemory(stage, layout, job);
  return std::max(plan.peak_bytes(), 2 * plan.step_bytes) <= stage.room_bytes;
}

}  // namespace tessera::planner
