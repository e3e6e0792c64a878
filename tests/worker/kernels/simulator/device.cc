#include "tests/worker/kernels/kernel_test.h"

namespace tessera::testing {

at::Device OpenKernelDevice() {
  // New tensors are then full of NaN, so what a kernel does not write shows.
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/true);
  at::globalContext().setDeterministicFillUninitializedMemory(true);
  return at::kCPU;
}

}  // namespace tessera::testing
