#pragma once

#include <vector>

#include <absl/status/statusor.h>

#include "worker/engine/dry_run.h"

namespace tessera::diagnostics {

using Ranks = std::vector<engine::DryRunResult>;

// A dry run on one group of the setup's layout, each rank in a process of its own, as RunForked
// has it. The ranks share the setup's threads, and take the GPUs in turn.
absl::StatusOr<Ranks> DryRunGroup(engine::Setup setup, const engine::DryRunOptions& dry_run);

struct Gap {
  float largest_difference = 0;  // Infinite if either side has a value that is not finite.
  float largest_value = 0;       // Of those expected.
};

// How far the ranks' predictions are from the expected one.
Gap GapBetween(const engine::DryRunResult& expected, const Ranks& ranks);

}  // namespace tessera::diagnostics
