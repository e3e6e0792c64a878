#include "worker/kernels/choice.h"

#include <utility>

#include <c10/core/GradMode.h>

#include "worker/kernels/shape_ops.h"

namespace tessera::kernels {
namespace {

const OpsInUse* in_use = nullptr;

}  // namespace

const AtenOps& OpsFor(at::Device device) {
  static const AtenOps kAten;
  if (device.is_meta()) return ShapeOnlyOps();
  const bool applies =
      in_use != nullptr && device.type() == in_use->type_ && !c10::GradMode::is_enabled();
  return applies ? *in_use->ops_ : kAten;
}

OpsInUse::OpsInUse(at::DeviceType type, std::unique_ptr<const AtenOps> ops)
    : type_(type), ops_(std::move(ops)) {
  TORCH_CHECK(in_use == nullptr, "a process uses one set of fused operations");
  in_use = this;
}

OpsInUse::~OpsInUse() { in_use = nullptr; }

}  // namespace tessera::kernels
