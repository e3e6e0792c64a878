// Takes the place of cuda_tracer.cc where there is no CUPTI.
#include <stdexcept>

#include "worker/diagnostics/tracer.h"

namespace tessera::diagnostics {

std::unique_ptr<Tracer> NewCudaTracer() {
  throw std::invalid_argument(
      "--profile: Tessera was built without CUDA or its CUPTI, so it cannot list a GPU's kernels "
      "(use --device cpu)");
}

}  // namespace tessera::diagnostics
