#include "worker/engine/self_test.h"

#include <algorithm>
#include <stdexcept>

#include <c10/core/InferenceMode.h>

#include "worker/engine/tuned_kernels.h"
#include "worker/kernels/gpu/runtime.h"

namespace tessera::engine {

std::vector<std::string> FormsNeeded(const Setup& setup, const tasks::ModelSpec& model) {
  const kernels::Forms forms = FormsFor(setup, model);
  std::vector<std::string> names;
  for (const auto& [form, name] : kernels::kFormNames) {
    if (forms.contains(form)) names.emplace_back(name);
  }
  return names;
}

std::vector<LayerCheck> MeasureForm(const std::string& form, const Setup& setup) {
  const auto* const named = std::ranges::find_if(
      kernels::kFormNames, [&](const auto& each) { return each.second == form; });
  if (named == kernels::kFormNames.end())
    throw std::invalid_argument("there is no fused form called " + form);
  const c10::InferenceMode no_autograd;
  const std::unique_ptr<Device> device = OpenDevice(setup);
  std::vector<LayerCheck> checks;
  for (const auto& [layer, error, tolerance, fused_seconds, reference_seconds] :
       CompareForm(named->first, setup, *device, /*timed=*/true)) {
    checks.push_back({layer, error, tolerance, fused_seconds, reference_seconds});
  }
  return checks;
}

std::string DescribeDevice(const Setup& setup) {
  const std::unique_ptr<Device> device = OpenDevice(setup);
  return kernels::gpu::DeviceType() == device->id().type() ? kernels::gpu::DescribeCard()
                                                           : device->id().str();
}

std::vector<MethodChoice> ChoicesMade() {
  std::vector<MethodChoice> made;
  if (TunedKernels::LatestTuner() == nullptr) return made;
  for (const auto& [layer, choice] : TunedKernels::LatestTuner()->choices())
    made.push_back({layer, choice.way, choice.seconds});
  return made;
}

}  // namespace tessera::engine
