#include "worker/kernels/gpu/runtime.h"

#include <cublasLt.h>

#include <algorithm>

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/Sleep.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <torch/version.h>

namespace tessera::kernels::gpu {
namespace {

double SecondsEach(const std::function<void()>& work, int runs) {
  // A small product is over sooner than the next is queued, so the card idles until all are.
  constexpr int64_t kHeadStartCyclesEach = 60'000;
  c10::cuda::CUDAEvent start(cudaEventDefault);
  c10::cuda::CUDAEvent end(cudaEventDefault);
  at::cuda::sleep(kHeadStartCyclesEach * (runs + 1));
  start.record();
  for (int run = 0; run < runs; ++run) work();
  end.record();
  end.synchronize();
  return start.elapsed_time(end) / 1e3 / runs;
}

}  // namespace

std::optional<c10::DeviceType> DeviceType() { return c10::DeviceType::CUDA; }

std::string DescribeCard() {
  const cudaDeviceProp& card = *at::cuda::getCurrentDeviceProperties();
  int driver = 0;
  C10_CUDA_CHECK(cudaDriverGetVersion(&driver));
  return c10::str(card.name, ", ", card.multiProcessorCount, " SMs, CUDA driver ", driver,
                  ", LibTorch ", TORCH_VERSION, ", cuBLASLt ", cublasLtGetVersion(), ", cuDNN ",
                  at::detail::getCUDAHooks().versionRuntimeCuDNN());
}

int Multiprocessors() { return at::cuda::getCurrentDeviceProperties()->multiProcessorCount; }

Stream CurrentStream() { return c10::cuda::getCurrentCUDAStream().stream(); }

bool IsCapturing() {
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}

double Seconds(const std::function<void()>& work) {
  constexpr double kEnough = 3e-4;
  constexpr double kMostRuns = 12;
  const double once = SecondsEach(work, 1);
  if (once >= kEnough) return once;
  return std::min(once,
                  SecondsEach(work, static_cast<int>(std::min(kEnough / once + 1, kMostRuns))));
}

}  // namespace tessera::kernels::gpu
