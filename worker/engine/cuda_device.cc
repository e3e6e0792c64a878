#include <cuda_runtime_api.h>

#include <stdexcept>

#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <absl/strings/str_cat.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include "worker/comm/transports.h"
#include "worker/engine/device.h"

namespace tessera::engine {
namespace {

class EventMarker final : public Marker {
 public:
  EventMarker() { event_.record(); }

  double AwaitSecondsSince(const Marker& earlier) const override {
    // Without it, a new thread's first CUDA call would make a context on GPU 0.
    c10::cuda::set_device(event_.device_index());
    event_.synchronize();
    return dynamic_cast<const EventMarker&>(earlier).event_.elapsed_time(event_) / 1e3;
  }

 private:
  // Timed, and waited for without spinning.
  at::cuda::CUDAEvent event_{cudaEventBlockingSync};
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(c10::DeviceIndex index)
      : index_(index), capture_stream_(c10::cuda::getStreamFromPool(false, index)) {}

  at::Device id() const override { return {at::kCUDA, index_}; }
  MarkerPtr Mark() override { return std::make_shared<EventMarker>(); }

  Memory memory() const override {
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(index_);
    constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    return {.allocated_bytes = stats.allocated_bytes[kAllPools].current,
            .reserved_bytes = stats.reserved_bytes[kAllPools].current,
            .peak_bytes = stats.reserved_bytes[kAllPools].peak};
  }

  comm::Connector Connect(const std::filesystem::path& rendezvous_file) const override {
    return comm::NcclConnector(rendezvous_file, id());
  }

  Recorder recorder() override {
    return [this](const auto& rehearsal, const auto& work) { return Capture(rehearsal, work); };
  }

  void ReleaseUnusedMemory() override { c10::cuda::CUDACachingAllocator::emptyCache(); }

 private:
  std::function<void()> Capture(const std::function<void()>& rehearsal,
                                const std::function<void()>& work) {
    c10::cuda::getCurrentCUDAStream(index_).synchronize();
    const c10::cuda::CUDAStreamGuard on_capture_stream(capture_stream_);
    rehearsal();  // On this stream, since cuBLAS has a workspace for each.
    capture_stream_.synchronize();
    ReleaseUnusedMemory();
    // Trying every algorithm takes memory that serving does not need.
    c10::cuda::CUDACachingAllocator::resetPeakStats(index_);

    const auto graph = std::make_shared<at::cuda::CUDAGraph>();
    // Thread-local, since other threads go on waiting for events and NCCL goes on polling them.
    graph->capture_begin(pool_, cudaStreamCaptureModeThreadLocal);
    work();
    graph->capture_end();
    return [graph] { graph->replay(); };
  }

  c10::DeviceIndex index_;
  c10::cuda::CUDAStream capture_stream_;
  // Graphs replay one at a time, so they share their scratch memory.
  at::cuda::MempoolId_t pool_ = at::cuda::graph_pool_handle();
};

}  // namespace

std::unique_ptr<Device> OpenCuda(int index, Dtype dtype) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    throw std::invalid_argument(absl::StrCat("--device cuda: no GPU can be used (",
                                             cudaGetErrorString(error), "); try --device cpu"));
  }
  if (index >= count) {
    throw std::invalid_argument(absl::StrCat("--devices names GPU ", index,
                                             ", but the last one is ", count - 1,
                                             "; a GPU may be repeated, as in 0,0"));
  }
  at::Context& context = at::globalContext();
  context.lazyInitDevice(at::kCUDA);
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
  context.setBenchmarkCuDNN(true);
  // In the other dtypes, only a VAE that overflows fp16 runs in fp32, and TF32 is ample for it.
  context.setAllowTF32CuDNN(dtype != Dtype::kFp32);
  context.setAllowTF32CuBLAS(dtype != Dtype::kFp32);
  return std::make_unique<CudaDevice>(static_cast<c10::DeviceIndex>(index));
}

std::vector<int64_t> GpuMemoryBytes() {
  std::vector<int64_t> memory;
  cudaDeviceProp properties;
  while (cudaGetDeviceProperties(&properties, static_cast<int>(memory.size())) == cudaSuccess) {
    memory.push_back(static_cast<int64_t>(properties.totalGlobalMem));
  }
  return memory;
}

}  // namespace tessera::engine
