#pragma once

#include <absl/status/statusor.h>

#include "common/base/environment.h"

namespace tessera {

// Where a launcher has put a process.
struct LaunchPlace {
  int rank = 0;
  int local_rank = 0;
};

// From torchrun's variables, Slurm's, or the index of a Kubernetes pod in a Job or a StatefulSet.
// Each process runs `ranks_each` ranks, and this is the place of its first.
absl::StatusOr<LaunchPlace> PlaceFromLauncher(const Environment& environment, int ranks_each);

}  // namespace tessera
