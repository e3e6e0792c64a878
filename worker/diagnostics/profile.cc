#include "worker/diagnostics/profile.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "worker/diagnostics/kernel_table.h"
#include "worker/diagnostics/rank_alone.h"
#include "worker/diagnostics/workload.h"
#include "worker/engine/guarded.h"

namespace tessera::diagnostics {
namespace {

// Traces nothing while the layers are tuned, which would sway choices that are kept on disk.
class Profiler final : public engine::DryRunObserver {
 public:
  Profiler(Tracer& tracer, int unmeasured, int steps)
      : tracer_(tracer), unmeasured_(unmeasured), steps_(steps) {}

  void OnStepsIssued(int count) override {
    // The first traced step pays for the start of the tracing.
    if (count == unmeasured_ - 1) tracer_.Start();
    if (count == unmeasured_) tracer_.Take();
    if (count == unmeasured_ + steps_) tables_["step"] = KernelTable(tracer_.Take(), steps_);
  }
  void BeforeDecoding() override { tracer_.Take(); }
  void AfterDecoding() override { tables_["decode"] = KernelTable(tracer_.Take(), 1); }

  const Report& tables() const { return tables_; }

 private:
  Tracer& tracer_;
  int unmeasured_;
  int steps_;
  Report tables_ = {{"step", nullptr}, {"decode", nullptr}};
};

void PrintProfile(const Report& report, const engine::Setup& setup) {
  absl::PrintF("%s, %s, transfers left out\n", DescribeModel(report), DescribeRank(report));
  if (setup.device == DeviceKind::kCpu) {
    absl::PrintF("On a CPU these are ATen's operations, views included.\n");
  } else {
    absl::PrintF("Kernels: %s%s%s\n", Spell(setup.kernels, kKernels),
                 setup.left_out.empty() ? "" : ", without ", absl::StrJoin(setup.left_out, ", "));
  }
  absl::PrintF("\nA step, which takes %.2f ms while it is traced\n%s",
               report["step_milliseconds"].get<double>(), FormatKernelTable(report["step"]));
  if (!report["decode"].is_null())
    absl::PrintF("\nDecoding\n%s", FormatKernelTable(report["decode"]));
}

}  // namespace

absl::Status Profile(const engine::Setup& setup, engine::DryRunOptions dry_run, bool json) {
  std::unique_ptr<Tracer> tracer;
  absl::Status status = engine::Guarded(
      [&] { tracer = setup.device == DeviceKind::kCuda ? NewCudaTracer() : NewCpuTracer(); });
  if (!status.ok()) return status;
  Profiler profiler(*tracer, StepsToSettle(setup.layout), dry_run.steps);
  dry_run.observer = &profiler;
  const absl::StatusOr<StepTime> step = TimeStepAlone(setup, dry_run);
  if (!step.ok()) return step.status();
  Report report = WorkloadOf(setup, step->size);
  report["step_milliseconds"] = 1e3 * step->seconds;
  report.update(profiler.tables());
  json ? PrintJson(report) : PrintProfile(report, setup);
  return absl::OkStatus();
}

}  // namespace tessera::diagnostics
