#include "worker/diagnostics/self_test.h"

#include <algorithm>
#include <type_traits>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/base/installation.h"
#include "common/base/log.h"
#include "common/launch/worker_environment.h"
#include "worker/diagnostics/forked_ranks.h"
#include "worker/diagnostics/group_dry_run.h"
#include "worker/diagnostics/rank_alone.h"
#include "worker/diagnostics/self_test_report.h"
#include "worker/diagnostics/self_test_run.h"
#include "worker/engine/guarded.h"
#include "worker/tasks/model_spec.h"

namespace tessera::diagnostics {
namespace {

using Forms = std::vector<std::string>;

template <typename Work>
absl::StatusOr<std::invoke_result_t<Work>> GuardedResult(const Work& work) {
  std::invoke_result_t<Work> result;
  if (absl::Status status = engine::Guarded([&] { result = work(); }); !status.ok()) return status;
  return result;
}

Forms FormsOfModel(const engine::Setup& setup) {
  return engine::FormsNeeded(setup, tasks::OpenModel(setup.files, setup.dtype == Dtype::kFp16));
}

Probes::Survey SurveyDevice(const engine::Setup& setup) {
  Probes::Survey survey = {.forms = FormsOfModel(setup)};
  survey.device = engine::DescribeDevice(setup);
  std::erase(survey.forms, kGraphTransfers);
  const Mesh& mesh = setup.layout.mesh;
  // Last, so that it runs without the forms that have failed.
  if (setup.device == DeviceKind::kCuda &&
      (engine::CountGpus() > 1 || mesh.bands() > 1 || mesh.tensor > 1)) {
    survey.forms.emplace_back(kGraphTransfers);
  }
  return survey;
}

// Two bands of the built-in model, which loads at once, with their transfers replayed and not. In
// fp32, the two runs differ little even where they choose other algorithms.
absl::StatusOr<Probes::Checks> MeasureGraphTransfers(const engine::Setup& given) {
  constexpr double kTolerance = 1e-3;
  engine::Setup setup = {.files = {Installation::OfThisProgram().built_in_model()},
                         .device = given.device,
                         .left_out = given.left_out,
                         .threads = given.threads};
  setup.layout.mesh.patch = 2;
  setup.layout.patch_mode = PatchMode::kFullSync;
  const engine::DryRunOptions dry_run = {.steps = 4};
  engine::Setup without = setup;
  without.left_out.insert(kGraphTransfers);
  const absl::StatusOr<Ranks> eager = DryRunGroup(without, dry_run);
  if (!eager.ok()) {
    return absl::InternalError("two ranks fail without this form too: " +
                               std::string(eager.status().message()));
  }
  const absl::StatusOr<Ranks> replayed = DryRunGroup(setup, dry_run);
  if (!replayed.ok()) return replayed.status();
  const Gap gap = GapBetween(eager->front(), *replayed);
  return Probes::Checks{{.layer = "a step of the built-in model under patch=2",
                         .error = gap.largest_difference / gap.largest_value,
                         .tolerance = kTolerance,
                         .fused_seconds = replayed->front().step_seconds.back(),
                         .reference_seconds = eager->front().step_seconds.back()}};
}

Probes DeviceProbes(const engine::DryRunOptions& dry_run) {
  return {.survey =
              [](const engine::Setup& setup) {
                return GuardedResult([&] { return SurveyDevice(setup); });
              },
          .measure =
              [](const std::string& form, const engine::Setup& setup) {
                if (form == kGraphTransfers) return MeasureGraphTransfers(setup);
                return GuardedResult([&] { return engine::MeasureForm(form, setup); });
              },
          .time_step = [dry_run](const engine::Setup& setup) -> absl::StatusOr<Probes::Step> {
            const absl::StatusOr<StepTime> step = TimeStepAlone(setup, dry_run);
            if (!step.ok()) return step.status();
            return Probes::Step{step->size, step->seconds, engine::ChoicesMade()};
          }};
}

}  // namespace

absl::Status SelfTest(const engine::Setup& setup, const engine::DryRunOptions& dry_run,
                      absl::Duration timeout, bool json) {
  const absl::StatusOr<Report> report = RunSelfTest(setup, DeviceProbes(dry_run), timeout);
  if (!report.ok()) return report.status();
  if (json) {
    PrintJson(*report);
  } else {
    std::cout << FormatSelfTest(*report);
  }
  if (report->at("failed").empty()) return absl::OkStatus();
  return absl::InternalError("the self-test failed; please send us its report");
}

void WarnOfUnknownForms(const engine::Setup& setup) {
  if (setup.left_out.empty()) return;
  engine::Setup with_all = setup;
  with_all.left_out.clear();
  const auto forms =
      CallForked<Forms>([&] { return GuardedResult([&] { return FormsOfModel(with_all); }); });
  // The tool is about to meet the same error.
  if (!forms.ok()) return;
  for (const std::string& name : setup.left_out) {
    if (name == kGraphTransfers || std::ranges::count(*forms, name) > 0) continue;
    Warn(absl::StrCat("--leave-out ", name, " has no effect: the fused forms in use here are ",
                      forms->empty() ? "none" : absl::StrJoin(*forms, ", ")));
  }
}

}  // namespace tessera::diagnostics
