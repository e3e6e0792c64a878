#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace tessera::diagnostics {

// One run of a kernel, a copy or a memset; on a CPU, of an ATen operation.
struct Launch {
  std::string name;  // Perhaps mangled.
  uint32_t stream = 0;
  int64_t start_ns = 0;
  int64_t end_ns = 0;
};

// Records what a device runs. A process has one at a time, and uses it on the thread that issues
// the device's work. Its calls throw if the device or the tracing fails.
class Tracer {
 public:
  virtual ~Tracer() = default;

  // Until this call, tracing slows nothing.
  virtual void Start() = 0;
  // Waits for the device, and returns what it has run since Start or the last call, in any order.
  virtual std::vector<Launch> Take() = 0;
};

// Sees the outermost ATen operations, and not those that they call.
std::unique_ptr<Tracer> NewCpuTracer();
// Sees inside CUDA graphs too. Make it before the device is opened.
std::unique_ptr<Tracer> NewCudaTracer();

}  // namespace tessera::diagnostics
