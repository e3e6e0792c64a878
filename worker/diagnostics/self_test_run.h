// The course of a self-test, apart from what it runs on the device.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "worker/diagnostics/report.h"
#include "worker/engine/dry_run.h"
#include "worker/engine/self_test.h"

namespace tessera::diagnostics {

// Each call is made in a process of its own, so it may also throw, crash or hang.
struct Probes {
  struct Survey {
    std::string device;
    std::vector<std::string> forms;
  };
  struct Step {
    engine::OutputSize size;
    double seconds = 0;
    std::vector<engine::MethodChoice> choices;
  };
  using Checks = std::vector<engine::LayerCheck>;

  std::function<absl::StatusOr<Survey>(const engine::Setup&)> survey;
  std::function<absl::StatusOr<Checks>(const std::string& form, const engine::Setup&)> measure;
  std::function<absl::StatusOr<Step>(const engine::Setup&)> time_step;
};

// Checks each form that the setup does not leave out, then times a step without those that failed
// and one with the reference. What goes wrong there is in the report, which names it in `failed`.
// It is an error only if the survey fails. A form's check gets `timeout`, and the other calls,
// which open the model, ten times that. The caller has no threads and has not started CUDA.
absl::StatusOr<Report> RunSelfTest(engine::Setup setup, const Probes& probes,
                                   absl::Duration timeout);

}  // namespace tessera::diagnostics
