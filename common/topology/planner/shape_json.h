#pragma once

#include <filesystem>
#include <string>

#include <absl/status/statusor.h>

#include "common/model_files/model_files.h"
#include "common/topology/planner/memory.h"

namespace tessera::planner {

std::string ToJson(const ModelShape& structure);
std::string ToJson(const StageShape& stage);
// Of what ToJson gave.
StageShape StageShapeOf(const std::string& json);

// Asks `tessera-worker --describe`, since only workers know models. Needs no weights.
absl::StatusOr<ModelShape> DescribeModel(const std::filesystem::path& worker_program,
                                         const ModelFiles& files);

}  // namespace tessera::planner
