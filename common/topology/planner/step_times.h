// Where the scheduler's knowledge of step times starts, before it has measured any.
#pragma once

#include <vector>

#include "common/topology/planner/costs.h"
#include "common/topology/teams.h"

namespace tessera::planner {

// Figures for one worker on `device`. Those of a CPU take it to have `threads` cores to itself.
Hardware TypicalHardware(DeviceKind device, int threads);

// One for a single rank and, if `layout` is elastic, one for each other shape of its teams that can
// run the model. Each line passes through the time of one job of `workload`, and its fixed part is
// the layers' launches and the waits. Workers call it whenever they open a model, so it counts only
// one rank of each shape.
std::vector<StepTime> ProjectStepTimes(const ModelShape& model, const Layout& layout,
                                       const Workload& workload, const Hardware& hardware,
                                       Counter& counter);

// For a text model of so many bytes of weights, which only single ranks run.
StepTime ProjectTextStepTime(int64_t weight_bytes, const Hardware& hardware);

}  // namespace tessera::planner
