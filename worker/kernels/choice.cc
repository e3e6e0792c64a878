#include "worker/kernels/choice.h"

#include <cstdlib>
#include <string_view>

#include <c10/core/GradMode.h>

namespace tessera::kernels {
namespace {

bool AreKernelsSwitchedOn() {
  const char* setting = std::getenv("TESSERA_FUSED_KERNELS");
  return setting != nullptr && std::string_view(setting) == "1";
}

}  // namespace

const AtenOps& OpsFor(at::Device device) {
  static const bool kSwitchedOn = AreKernelsSwitchedOn();
  static const AtenOps kAten;
  return kSwitchedOn && device.is_cuda() && !c10::GradMode::is_enabled() ? BuiltFusedOps() : kAten;
}

}  // namespace tessera::kernels
