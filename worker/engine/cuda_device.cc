#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <stdexcept>

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAConfig.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <absl/strings/str_cat.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include "common/launch/gpu_host.h"
#include "worker/comm/transports.h"
#include "worker/engine/cuda_weight_memory.h"
#include "worker/engine/device.h"
#include "worker/engine/loading_heap.h"

namespace tessera::engine {
namespace {

constexpr auto kAllPools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);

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
  CudaDevice(c10::DeviceIndex index, int64_t max_bytes)
      : index_(index), capture_stream_(c10::cuda::getStreamFromPool(false, index)) {
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    limit_bytes_ = total_bytes_ = static_cast<int64_t>(total);
    if (max_bytes == 0) return;
    limit_bytes_ = std::min(limit_bytes_, max_bytes);
    LimitAllocator(limit_bytes_);
  }

  at::Device id() const override { return {at::kCUDA, index_}; }
  MarkerPtr Mark() override { return std::make_shared<EventMarker>(); }

  Memory memory() const override {
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(index_);
    return {.allocated_bytes = stats.allocated_bytes[kAllPools].current,
            .reserved_bytes = stats.reserved_bytes[kAllPools].current,
            .peak_bytes = std::max(peak_reserved_.load(), stats.reserved_bytes[kAllPools].peak)};
  }

  comm::Connector Connect(const comm::Rendezvous& rendezvous) const override {
    return comm::NcclConnector(rendezvous, id());
  }

  Recorder recorder() override {
    return [this](const auto& warm_up, const auto& work, ScratchPool& pool) {
      return Capture(warm_up, work, pool);
    };
  }

  std::unique_ptr<WeightMemory> OpenWeightMemory() override {
    return OpenCudaWeightMemory(index_, capturing_);
  }

  void ReleaseCaches() override {
    c10::cuda::getCurrentCUDAStream(index_).synchronize();
    at::getHostAllocator(at::kCUDA)->empty_cache();
    c10::cuda::CUDACachingAllocator::emptyCache();
  }

 protected:
  int64_t AvailableBytes() const override {
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    return std::min(limit_bytes_ - memory().reserved_bytes, static_cast<int64_t>(free));
  }

  int64_t TakePeakBytes() override {
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(index_);
    peak_reserved_ = std::max(peak_reserved_.load(), stats.reserved_bytes[kAllPools].peak);
    c10::cuda::CUDACachingAllocator::resetPeakStats(index_);
    return stats.allocated_bytes[kAllPools].peak;
  }

  void LeaveUnused(int64_t bytes) override {
    if (limit_bytes_ < total_bytes_) LimitAllocator(std::max<int64_t>(1, limit_bytes_ - bytes));
  }

 private:
  void LimitAllocator(int64_t bytes) const {
    c10::cuda::CUDACachingAllocator::setMemoryFraction(
        static_cast<double>(bytes) / static_cast<double>(total_bytes_), index_);
  }

  std::function<void()> Capture(const std::function<void()>& warm_up,
                                const std::function<void()>& work, ScratchPool& pool) {
    // Memory that one stream has cached is of no use to another, nor to a pool.
    const auto drain = [this] {
      c10::cuda::getCurrentCUDAStream(index_).synchronize();
      c10::cuda::CUDACachingAllocator::emptyCache();
    };
    const auto unallocated_bytes = [this] {
      const Memory now = memory();
      return now.reserved_bytes - now.allocated_bytes;
    };
    drain();
    const c10::cuda::CUDAStreamGuard on_capture_stream(capture_stream_);
    warm_up();  // On this stream, since cuBLAS has a workspace for each, which all graphs share.
    drain();

    if (pool.id == decltype(pool.id)()) pool.id = at::cuda::graph_pool_handle();
    const int64_t before = unallocated_bytes();
    const auto graph = std::make_shared<at::cuda::CUDAGraph>();
    const std::lock_guard lock(capturing_);
    // Thread-local, since other threads go on waiting for events and NCCL goes on polling them.
    graph->capture_begin(pool.id, cudaStreamCaptureModeThreadLocal);
    work();
    graph->capture_end();
    pool.bytes = std::max<int64_t>(0, pool.bytes + unallocated_bytes() - before);
    return [graph] { graph->replay(); };
  }

  c10::DeviceIndex index_;
  c10::cuda::CUDAStream capture_stream_;
  std::mutex capturing_;
  int64_t total_bytes_;
  int64_t limit_bytes_;
  std::atomic<int64_t> peak_reserved_ = 0;  // Up to the last time that the allocator's was reset.
};

cudaDeviceProp PropertiesOf(int index) {
  cudaDeviceProp card;
  C10_CUDA_CHECK(cudaGetDeviceProperties(&card, index));
  return card;
}

void RequireUsableGpu(int index) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    throw std::invalid_argument(absl::StrCat(
        "no GPU can be used: ",
        GpuHost::Detect().WhyCudaFails(driver, CUDART_VERSION, cudaGetErrorString(error)),
        ", or give --device cpu"));
  }
  if (index >= count) {
    const std::optional<std::string> visible = GpuHost::Detect().visible_devices;
    throw std::invalid_argument(
        absl::StrCat("a rank needs GPU ", index, ", but the last one is ", count - 1,
                     visible ? " (CUDA_VISIBLE_DEVICES is \"" + *visible + "\")" : "",
                     ": run fewer ranks here, or repeat a GPU, as in --devices 0,0"));
  }
  const std::string lack = WhyCardIsUnsupported(ComputeCapability(index), NVCC_FLAGS_EXTRA);
  if (lack.empty()) return;
  throw std::invalid_argument(
      absl::StrCat("GPU ", index, " (", PropertiesOf(index).name, ") ", lack, ": ",
                   count > 1 ? "choose another with --devices or CUDA_VISIBLE_DEVICES, " : "",
                   "build with a LibTorch for this card, or give --device cpu"));
}

void RequireFp8(int index, Dtype dtype) {
  if (dtype == Dtype::kFp32) {
    throw std::invalid_argument(
        "--quantize fp8 with --dtype fp32: a GPU's fp8 products have results of 16 bits; use "
        "--dtype fp16 or bf16");
  }
  if (ComputeCapability(index) >= 89) return;
  const cudaDeviceProp card = PropertiesOf(index);
  throw std::invalid_argument(
      absl::StrCat("--quantize fp8 (or --dtype fp8): GPU ", index, " (", card.name,
                   ") has compute capability ", card.major, ".", card.minor,
                   ", and fp8 needs 8.9, as Ada and Hopper have; use fp16 or bf16 alone"));
}

}  // namespace

std::unique_ptr<Device> OpenCuda(int index, Dtype dtype, int64_t max_bytes, Quantize quantize) {
  RequireUsableGpu(index);
  if (quantize == Quantize::kFp8) RequireFp8(index, dtype);
  // As glibc would come to have it, had LoadingHeap not stopped it from adapting.
  mallopt(M_TRIM_THRESHOLD, 2 * LoadingHeap::kLargestMmapThreshold);
  at::Context& context = at::globalContext();
  context.lazyInitDevice(at::kCUDA);
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
  // Its trials would choose other algorithms, and so make other images, after a restart.
  context.setBenchmarkCuDNN(false);
  context.setAllowTF32CuDNN(dtype != Dtype::kFp32);
  context.setAllowTF32CuBLAS(dtype != Dtype::kFp32);
  return std::make_unique<CudaDevice>(static_cast<c10::DeviceIndex>(index), max_bytes);
}

int ComputeCapability(int index) {
  const cudaDeviceProp card = PropertiesOf(index);
  return 10 * card.major + card.minor;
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
