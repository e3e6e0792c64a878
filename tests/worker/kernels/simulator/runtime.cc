// A CPU in the place of the GPU.
#include "worker/kernels/gpu/runtime.h"

#include <array>

#include "tests/worker/kernels/kernel_test.h"

namespace tessera::testing {

std::optional<at::Device> OpenKernelDevice() {
  // New tensors are then full of NaN, so what a kernel does not write shows.
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/true);
  at::globalContext().setDeterministicFillUninitializedMemory(true);
  return at::kCPU;
}

}  // namespace tessera::testing

namespace tessera::kernels::gpu {

Stream CurrentStream() { return nullptr; }

// Keeps the contract in ATen. That checks its callers, and nothing of the calls to cuBLASLt.
bool Multiply(const ProductArguments& arguments) {
  if (arguments.in % 8 != 0) return false;
  constexpr std::array kDtypes = {at::kFloat, at::kHalf, at::kBFloat16};  // By Element.
  const auto matrix = [&](const void* data, int64_t rows, int64_t columns) {
    return at::from_blob(const_cast<void*>(data), {rows, columns},
                         kDtypes.at(static_cast<size_t>(arguments.element)));
  };
  const at::Tensor y =
      at::linear(matrix(arguments.x, arguments.rows, arguments.in).to(at::kFloat),
                 matrix(arguments.weight, arguments.out, arguments.in).to(at::kFloat));
  if (arguments.bias != nullptr) y.add_(matrix(arguments.bias, 1, arguments.out));
  if (arguments.residual != nullptr) y.add_(matrix(arguments.residual, y.size(0), y.size(1)));
  matrix(arguments.y, arguments.rows, arguments.out).copy_(y);
  return true;
}

}  // namespace tessera::kernels::gpu
