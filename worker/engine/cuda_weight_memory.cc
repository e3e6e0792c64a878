#include "worker/engine/cuda_weight_memory.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <vector>

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

namespace tessera::engine {
namespace {

// Pinning holds up the process's other CUDA calls, so it goes a piece at a time. No copy may reach
// across two.
constexpr int64_t kPinnedPieceBytes = 64 << 20;

// So that nothing links the driver's library, which a machine without a GPU lacks.
template <typename Function>
Function* FromDriver(const char* name) {
  void* function = nullptr;
  C10_CUDA_CHECK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
  TORCH_CHECK(function != nullptr, "the CUDA driver lacks ", name);
  return reinterpret_cast<Function*>(function);
}

void CheckDriver(CUresult result, const char* deed) {
  TORCH_CHECK_WITH(OutOfMemoryError, result != CUDA_ERROR_OUT_OF_MEMORY, "out of memory: cannot ",
                   deed, " for weights");
  TORCH_CHECK(result == CUDA_SUCCESS, "cannot ", deed, " for weights: CUDA error ",
              static_cast<int>(result));
}

// By CUDA's virtual memory management.
class CudaRange final : public WeightMemory::Range {
 public:
  CudaRange(c10::DeviceIndex index, int64_t bytes) : index_(index) {
    kind_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    kind_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    kind_.location.id = static_cast<unsigned char>(index);
    size_t page = 0;
    CheckDriver(
        FromDriver<decltype(cuMemGetAllocationGranularity)>("cuMemGetAllocationGranularity")(
            &page, &kind_, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
        "find the size of a page");
    bytes_ = (bytes + page - 1) / page * page;
    CheckDriver(FromDriver<decltype(cuMemAddressReserve)>("cuMemAddressReserve")(&address_, bytes_,
                                                                                 page, 0, 0),
                "reserve addresses");
  }

  ~CudaRange() override {
    if (is_mapped_) unmap_(address_, bytes_);
    free_(address_, bytes_);
  }

  std::byte* data() const override {
    return reinterpret_cast<std::byte*>(address_);  // NOLINT(performance-no-int-to-ptr)
  }

  void Map() override {
    auto* const create = FromDriver<decltype(cuMemCreate)>("cuMemCreate");
    CUmemGenericAllocationHandle memory = 0;
    CUresult result = create(&memory, bytes_, &kind_, 0);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      c10::cuda::getCurrentCUDAStream(index_).synchronize();
      c10::cuda::CUDACachingAllocator::emptyCache();
      result = create(&memory, bytes_, &kind_, 0);
    }
    CheckDriver(result, "take memory");
    result = FromDriver<decltype(cuMemMap)>("cuMemMap")(address_, bytes_, 0, memory, 0);
    FromDriver<decltype(cuMemRelease)>("cuMemRelease")(memory);  // It lasts while it is mapped.
    CheckDriver(result, "map memory");
    is_mapped_ = true;
    const CUmemAccessDesc access = {kind_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CheckDriver(
        FromDriver<decltype(cuMemSetAccess)>("cuMemSetAccess")(address_, bytes_, &access, 1),
        "open memory");
  }

  void Unmap() override {
    c10::cuda::getCurrentCUDAStream(index_).synchronize();
    CheckDriver(unmap_(address_, bytes_), "unmap memory");
    is_mapped_ = false;
  }

 private:
  // Found ahead, so that the destructor cannot throw.
  decltype(cuMemUnmap)* unmap_ = FromDriver<decltype(cuMemUnmap)>("cuMemUnmap");
  decltype(cuMemAddressFree)* free_ = FromDriver<decltype(cuMemAddressFree)>("cuMemAddressFree");
  c10::DeviceIndex index_;
  CUmemAllocationProp kind_ = {};
  CUdeviceptr address_ = 0;
  size_t bytes_ = 0;
  bool is_mapped_ = false;
};

// Neither pinning nor its undoing, which waits for the whole device, may meet a recording.
class PinnedPieces {
 public:
  PinnedPieces(c10::DeviceIndex index, std::mutex& capturing)
      : index_(index), capturing_(capturing) {}
  PinnedPieces(const PinnedPieces&) = delete;

  ~PinnedPieces() {
    cudaSetDevice(index_);  // Without it, a new thread would make a context on GPU 0.
    for (std::byte* piece : pieces_) {
      const std::lock_guard lock(capturing_);
      cudaHostUnregister(piece);
    }
  }

  void Add(std::byte* piece, int64_t bytes) {
    const std::lock_guard lock(capturing_);
    C10_CUDA_CHECK(cudaHostRegister(piece, bytes, cudaHostRegisterDefault));
    pieces_.push_back(piece);
  }

 private:
  c10::DeviceIndex index_;
  std::mutex& capturing_;
  std::vector<std::byte*> pieces_;
};

class CudaWeightMemory final : public WeightMemory {
 public:
  // The stream is not of LibTorch's pool, which also gives those that are recorded. It is never
  // destroyed, since the allocator may keep blocks of it.
  CudaWeightMemory(c10::DeviceIndex index, std::mutex& capturing)
      : index_(index), capturing_(capturing) {
    C10_CUDA_CHECK(cudaStreamCreateWithFlags(&aside_, cudaStreamNonBlocking));
  }

  void Aside(const std::function<void()>& work) override {
    C10_CUDA_CHECK(cudaSetDevice(index_));
    const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromExternal(aside_, index_);
    const c10::cuda::CUDAStreamGuard on_stream(stream);
    work();
    stream.synchronize();
  }

  std::unique_ptr<Range> Reserve(int64_t bytes) override {
    return std::make_unique<CudaRange>(index_, bytes);
  }

  std::shared_ptr<void> Pin(std::byte* host, int64_t bytes) override {
    auto pinned = std::make_shared<PinnedPieces>(index_, capturing_);
    for (int64_t done = 0; done < bytes; done += kPinnedPieceBytes)
      pinned->Add(host + done, std::min(kPinnedPieceBytes, bytes - done));
    return pinned;
  }

  void Upload(std::byte* to, const std::byte* host, int64_t first, int64_t bytes) override {
    for (int64_t done = 0; done < bytes;) {
      const int64_t count =
          std::min(bytes - done, kPinnedPieceBytes - (first + done) % kPinnedPieceBytes);
      C10_CUDA_CHECK(cudaMemcpyAsync(to + done, host + first + done, count, cudaMemcpyHostToDevice,
                                     c10::cuda::getCurrentCUDAStream(index_)));
      done += count;
    }
  }

  void Finish() override { c10::cuda::getCurrentCUDAStream(index_).synchronize(); }

 private:
  c10::DeviceIndex index_;
  std::mutex& capturing_;
  cudaStream_t aside_ = nullptr;
};

}  // namespace

std::unique_ptr<WeightMemory> OpenCudaWeightMemory(c10::DeviceIndex index, std::mutex& capturing) {
  return std::make_unique<CudaWeightMemory>(index, capturing);
}

}  // namespace tessera::engine
