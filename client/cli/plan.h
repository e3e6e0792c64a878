#pragma once

#include <optional>
#include <string>

#include <absl/status/status.h>

#include "common/model_files/model_files.h"
#include "common/topology/planner/query.h"

namespace tessera::cli {

struct PlanOptions {
  ModelFiles files;
  planner::Query query;
  bool json = false;
  bool all = false;  // Whether the table has also the layouts that are not worth choosing.
};

// `tessera plan`: prints what the layouts would cost, and chooses one. Needs no server.
absl::Status Plan(const PlanOptions& options);

}  // namespace tessera::cli
