#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/engine/device.h"
#include "worker/engine/engine.h"
#include "worker/kernels/choice.h"
#include "worker/kernels/form_checks.h"
#include "worker/kernels/tuner.h"

namespace tessera::engine {

std::unique_ptr<Device> OpenDevice(const Setup& setup);

// Whether this build has fused kernels for the set-up's device, and the set-up wants them.
bool UsesFusedKernels(const Setup& setup);

// The forms that the model would use in this set-up, less those that are left out. They are the
// same for every rank of a group.
kernels::Forms FormsFor(const Setup& setup, const tasks::ModelSpec& model);

// In the set-up's dtype, and in the decoder's if that may differ.
std::vector<kernels::Comparison> CompareForm(kernels::Form form, const Setup& setup, Device& device,
                                             bool timed);

// Puts the fused forms in use while it lasts, and no form that it has not checked on the device.
class TunedKernels {
 public:
  // Announces each check to the reporter. Throws if a form disagrees with the reference. If
  // `setup` still leaves the dtype to its models, each form is checked in bf16 too.
  TunedKernels(const Setup& setup, const tasks::ModelSpec& model, Device& device,
               Reporter& reporter);

  bool is_on() const { return in_use_.has_value(); }

  // That of the process's latest, which it outlasts. Null if there was none.
  static const kernels::Tuner* LatestTuner();

 private:
  std::optional<kernels::OpsInUse> in_use_;
};

}  // namespace tessera::engine
