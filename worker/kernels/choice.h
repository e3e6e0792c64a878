#pragma once

#include <memory>

#include "worker/kernels/aten_ops.h"

namespace tessera::kernels {

// Those in use for the device's type, unless autograd is on for this thread. Otherwise ATen's.
const AtenOps& OpsFor(at::Device device);

// Puts operations in use for the whole process while it lasts. Layers pack their weights for the
// operations in use, so it must come before them and outlast them.
class OpsInUse {
 public:
  OpsInUse(at::DeviceType type, std::unique_ptr<const AtenOps> ops);
  ~OpsInUse();
  OpsInUse(const OpsInUse&) = delete;
  OpsInUse& operator=(const OpsInUse&) = delete;

 private:
  friend const AtenOps& OpsFor(at::Device device);

  at::DeviceType type_;
  std::unique_ptr<const AtenOps> ops_;
};

}  // namespace tessera::kernels
