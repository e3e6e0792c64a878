// What can be told of a model without taking a device.
#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/model_files/model_files.h"
#include "common/topology/planner/query.h"
#include "common/topology/teams.h"
#include "worker/engine/messages.h"

namespace tessera::tasks {
struct ModelSpec;
}

namespace tessera::engine {

// Both go by the configuration files alone.
absl::StatusOr<ModelShape> DescribeShape(const ModelFiles& files);
absl::StatusOr<planner::Answer> PlanLayouts(const ModelFiles& files, const planner::Query& query);

// See Ready.step_times. `setup` has the model's dtype. It throws.
std::vector<StepTime> StepTimesOf(const Setup& setup, const tasks::ModelSpec& model);

// Checks every file, and returns what it found as lines for people. A LoRA that does not fit is
// one of the findings, since the server would start all the same.
absl::StatusOr<std::string> CheckModel(const ModelFiles& files, bool prefer_fp16);

}  // namespace tessera::engine
