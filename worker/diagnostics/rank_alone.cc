#include "worker/diagnostics/rank_alone.h"

#include <algorithm>
#include <vector>

#include <absl/strings/str_format.h>

#include "worker/diagnostics/workload.h"

namespace tessera::diagnostics {

// Steps 0 to warmup_steps, and two more, as each phase's first step records a graph.
int StepsToSettle(const Layout& layout) { return layout.warmup_steps + 3; }

absl::StatusOr<StepTime> TimeStepAlone(engine::Setup setup, engine::DryRunOptions dry_run) {
  const int unmeasured = StepsToSettle(setup.layout);
  dry_run.steps += unmeasured;
  setup.has_no_peers = true;
  const absl::StatusOr<engine::DryRunResult> result = engine::DryRun(setup, dry_run);
  if (!result.ok()) return result.status();
  std::vector<double> seconds(result->step_seconds.begin() + unmeasured,
                              result->step_seconds.end());
  std::sort(seconds.begin(), seconds.end());
  return StepTime{result->size, seconds[seconds.size() / 2]};
}

absl::Status RankAlone(const engine::Setup& setup, const engine::DryRunOptions& dry_run,
                       bool json) {
  const absl::StatusOr<StepTime> step = TimeStepAlone(setup, dry_run);
  if (!step.ok()) return step.status();
  Report report = WorkloadOf(setup, step->size);
  report["step_milliseconds"] = 1e3 * step->seconds;
  if (json) {
    PrintJson(report, kOneLine);
  } else {
    absl::PrintF("%s, transfers left out: %.2f ms a step\n", DescribeRank(report),
                 1e3 * step->seconds);
  }
  return absl::OkStatus();
}

}  // namespace tessera::diagnostics
