// One rank's share of a step, on one device and with its transfers left out.
#pragma once

#include <absl/status/statusor.h>

#include "worker/engine/dry_run.h"

namespace tessera::diagnostics {

// The steps that a job takes before they are all alike.
int StepsToSettle(const Layout& layout);

struct StepTime {
  engine::OutputSize size;
  double seconds = 0;
};

// The median of the dry run's steps, which it takes after StepsToSettle others.
absl::StatusOr<StepTime> TimeStepAlone(engine::Setup setup, engine::DryRunOptions dry_run);

// `tessera bench --rank-alone`, which prints that.
absl::Status RankAlone(const engine::Setup& setup, const engine::DryRunOptions& dry_run, bool json);

}  // namespace tessera::diagnostics
