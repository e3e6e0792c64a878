#pragma once

#include <filesystem>
#include <string>

#include <absl/status/statusor.h>

#include "common/model_files.h"
#include "common/structure.h"

namespace tessera::planner {

std::string ToJson(const ModelStructure& structure);

// Asks `tessera-worker --describe`, since only workers know models. Needs no weights.
absl::StatusOr<ModelStructure> DescribeModel(const std::filesystem::path& worker_program,
                                             const ModelFiles& files);

}  // namespace tessera::planner
