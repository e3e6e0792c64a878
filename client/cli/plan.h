#pragma once

#include <optional>
#include <string>

#include <absl/status/status.h>

#include "common/model_files/model_files.h"
#include "common/topology/planner/costs.h"

namespace tessera::cli {

struct PlanOptions {
  ModelFiles files;
  std::optional<Extent> size;
  std::optional<int> steps;
  std::optional<int> frames;
  Precision precision = {Dtype::kFp16};
  planner::Hardware hardware;
  Layout layout;
  bool search = true;  // Whether `layout` is only where to search from.
  bool json = false;
};

// `tessera plan`: prints what each layout would cost, and chooses one. Needs no server.
absl::Status Plan(const PlanOptions& options);

}  // namespace tessera::cli
