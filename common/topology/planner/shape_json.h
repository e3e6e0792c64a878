#pragma once

#include <filesystem>
#include <string>

#include <absl/status/statusor.h>

#include "common/model_files/model_files.h"
#include "common/topology/planner/memory.h"
#include "common/topology/planner/query.h"

namespace tessera::planner {

std::string ToJson(const ModelShape& structure);
std::string ToJson(const StageShape& stage);
// Of what ToJson gave.
StageShape StageShapeOf(const std::string& json);

// Has `tessera-worker --plan` answer it. Needs no weights.
absl::StatusOr<Answer> AskWorker(const std::filesystem::path& worker_program,
                                 const ModelFiles& files, const Query& query);

// Has `tessera-worker --describe` find it. Needs no weights.
absl::StatusOr<ModelShape> AskShape(const std::filesystem::path& worker_program,
                                    const ModelFiles& files);

// The worker's end of AskWorker.
Query QueryOf(const std::string& json);
std::string ToJson(const Answer& answer);

}  // namespace tessera::planner
