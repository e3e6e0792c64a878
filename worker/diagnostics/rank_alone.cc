#include "worker/diagnostics/rank_alone.h"

#include <algorithm>
#include <vector>

#include <absl/strings/str_format.h>

#include "worker/diagnostics/workload.h"

namespace tessera::diagnostics {

// Steps 0 to warmup_steps, and two more, as each phase's first step records a graph.
int StepsToSettle(const Layout& layout) { return layout.warmup_steps + 3; }

absl::StatusOr<StepTime> TimeStepAlone(engine::Setup setup, engine::Rehearsal rehearsal) {
  const int unmeasured = StepsToSettle(setup.layout);
  rehearsal.steps += unmeasured;
  setup.solitary = true;
  const absl::StatusOr<engine::Rehearsed> rehearsed = engine::Rehearse(setup, rehearsal);
  if (!rehearsed.ok()) return rehearsed.status();
  std::vector<double> seconds(rehearsed->step_seconds.begin() + unmeasured,
                              rehearsed->step_seconds.end());
  std::sort(seconds.begin(), seconds.end());
  return StepTime{rehearsed->settings, seconds[seconds.size() / 2]};
}

absl::Status RankAlone(const engine::Setup& setup, const engine::Rehearsal& rehearsal, bool json) {
  const absl::StatusOr<StepTime> step = TimeStepAlone(setup, rehearsal);
  if (!step.ok()) return step.status();
  Report report = WorkloadOf(setup, step->settings);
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
