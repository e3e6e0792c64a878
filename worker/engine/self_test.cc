#include "worker/engine/self_test.h"

#include <stdexcept>

namespace tessera::engine {

std::vector<std::string> FormsNeeded(const Setup& /*setup*/, const tasks::Blueprint& /*model*/) {
  return {};
}

std::vector<LayerCheck> MeasureForm(const std::string& form, const Setup& /*setup*/) {
  throw std::invalid_argument("there is no fused form named " + form);
}

std::string DescribeDevice(const Setup& setup) { return Spell(setup.device, kDeviceKinds); }

std::vector<MethodChoice> ChoicesMade() { return {}; }

}  // namespace tessera::engine
