#include "worker/diagnostics/self_test_run.h"

#include <algorithm>

#include "common/base/log.h"
#include "worker/diagnostics/forked_ranks.h"
#include "worker/diagnostics/workload.h"

namespace tessera::engine {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutputSize, width, height, frames)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerCheck, layer, error, tolerance, fused_seconds,
                                   reference_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MethodChoice, layer, chosen, seconds)
}  // namespace tessera::engine

namespace tessera::diagnostics {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Probes::Survey, device, forms)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Probes::Step, size, seconds, choices)

namespace {

constexpr int kTimeoutsToOpenAModel = 10;

bool Agrees(const engine::LayerCheck& check) { return check.error <= check.tolerance; }

Report FormReport(const std::string& form, const absl::StatusOr<Probes::Checks>& checks) {
  Report report = {{"form", form}, {"verdict", "failed"}, {"layers", Report::array()}};
  if (!checks.ok()) {
    report["reason"] = std::string(checks.status().message());
    return report;
  }
  report["verdict"] = checks->empty()                        ? "unused"
                      : std::ranges::all_of(*checks, Agrees) ? "ok"
                                                             : "disagrees";
  for (const engine::LayerCheck& check : *checks) {
    report["layers"].push_back({{"layer", check.layer},
                                {"agrees", Agrees(check)},
                                {"error", check.error},
                                {"tolerance", check.tolerance},
                                {"fused_microseconds", 1e6 * check.fused_seconds},
                                {"reference_microseconds", 1e6 * check.reference_seconds}});
  }
  return report;
}

Report ChoicesReport(const std::vector<engine::MethodChoice>& choices) {
  Report report = Report::array();
  for (const engine::MethodChoice& choice : choices) {
    Report times = Report::object();
    for (const auto& [method, seconds] : choice.seconds) times[method] = 1e6 * seconds;
    report.push_back({{"layer", choice.layer}, {"chosen", choice.chosen}, {"microseconds", times}});
  }
  return report;
}

Report StepReport(const absl::StatusOr<Probes::Step>& step) {
  if (step.ok()) return {{"milliseconds", 1e3 * step->seconds}};
  return {{"reason", std::string(step.status().message())}};
}

}  // namespace

absl::StatusOr<Report> RunSelfTest(engine::Setup setup, const Probes& probes,
                                   absl::Duration timeout) {
  const absl::Duration long_timeout = kTimeoutsToOpenAModel * timeout;
  const auto survey =
      CallForked<Probes::Survey>([&] { return probes.survey(setup); }, long_timeout);
  if (!survey.ok()) return survey.status();

  Report forms = Report::array();
  Report failed = Report::array();
  for (const std::string& form : setup.left_out)
    forms.push_back({{"form", form}, {"verdict", "left out"}, {"layers", Report::array()}});
  for (const std::string& form : survey->forms) {
    if (setup.left_out.contains(form)) continue;
    Log("checking " + form);
    forms.push_back(FormReport(
        form, CallForked<Probes::Checks>([&] { return probes.measure(form, setup); }, timeout)));
    if (forms.back()["verdict"] == "ok" || forms.back()["verdict"] == "unused") continue;
    failed.push_back(form);
    setup.left_out.insert(form);
  }

  const auto time_step = [&](Kernels kernels) {
    engine::Setup timed = setup;
    timed.kernels = kernels;
    Log("timing a step with --kernels " + Spell(kernels, kKernels));
    auto step = CallForked<Probes::Step>([&] { return probes.time_step(timed); }, long_timeout);
    if (!step.ok()) failed.push_back(Spell(kernels, kKernels) + " step");
    return step;
  };
  const absl::StatusOr<Probes::Step> fused = time_step(Kernels::kFused);
  const absl::StatusOr<Probes::Step> reference = time_step(Kernels::kReference);

  Report report = {{"version", TESSERA_VERSION}, {"device", survey->device}};
  report.update(WorkloadOf(setup, fused.value_or(reference.value_or(Probes::Step())).size));
  report["forms"] = forms;
  report["choices"] = ChoicesReport(fused.value_or(Probes::Step()).choices);
  report["step"] = {{"fused", StepReport(fused)}, {"reference", StepReport(reference)}};
  report["failed"] = failed;
  return report;
}

}  // namespace tessera::diagnostics
