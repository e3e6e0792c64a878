#include <cuda_runtime_api.h>
#include <cupti_activity.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <utility>

#include <absl/strings/str_cat.h>

#include "worker/diagnostics/tracer.h"

namespace tessera::diagnostics {
namespace {

// Not CUPTI_ACTIVITY_KIND_KERNEL, which would make kernels run one at a time.
constexpr std::array kTracedKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                     CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET};

void CheckCupti(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return;
  const char* reason = "an unknown error";
  cuptiGetResultString(result, &reason);
  throw std::runtime_error(absl::StrCat("--profile: CUPTI gives ", reason,
                                        "; it needs a GPU, and no other profiler in the process"));
}

// CUPTI's callbacks take no argument of ours, and run on its own thread as late as the exit.
struct Delivered {
  std::mutex mutex;
  std::vector<Launch> launches;

  static Delivered& Get() {
    static auto* const delivered = new Delivered;
    return *delivered;
  }
};

const char* NameOfCopy(uint8_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
      return "memcpy, host to device";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
      return "memcpy, device to host";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
      return "memcpy, device to device";
    default:
      return "memcpy";
  }
}

template <typename Record>
Launch LaunchOf(const Record& record, const char* name) {
  return {name != nullptr ? name : "unnamed kernel", record.streamId,
          static_cast<int64_t>(record.start), static_cast<int64_t>(record.end)};
}

void CUPTIAPI LendBuffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *size = size_t{4} << 20;
  *buffer = static_cast<uint8_t*>(std::calloc(*size, 1));
  *most_records = 0;  // As many as fit.
}

// The records are read as CUDA 12 has them. Its successors' begin with the same fields.
void CUPTIAPI DrainBuffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer,
                          size_t /*size*/, size_t used) {
  Delivered& delivered = Delivered::Get();
  const std::lock_guard lock(delivered.mutex);
  CUpti_Activity* activity = nullptr;
  while (cuptiActivityGetNextRecord(buffer, used, &activity) == CUPTI_SUCCESS) {
    if (activity->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(activity);
      delivered.launches.push_back(LaunchOf(kernel, kernel.name));
    } else if (activity->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      const auto& copy = *reinterpret_cast<const CUpti_ActivityMemcpy5*>(activity);
      delivered.launches.push_back(LaunchOf(copy, NameOfCopy(copy.copyKind)));
    } else if (activity->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      const auto& fill = *reinterpret_cast<const CUpti_ActivityMemset4*>(activity);
      delivered.launches.push_back(LaunchOf(fill, "memset"));
    }
  }
  std::free(buffer);
}

void AwaitDevice() {
  if (const cudaError_t error = cudaDeviceSynchronize(); error != cudaSuccess)
    throw std::runtime_error(absl::StrCat("CUDA error: ", cudaGetErrorString(error)));
}

class CudaTracer final : public Tracer {
 public:
  CudaTracer() { CheckCupti(cuptiActivityRegisterCallbacks(LendBuffer, DrainBuffer)); }
  ~CudaTracer() override {
    for (const CUpti_ActivityKind kind : kTracedKinds) cuptiActivityDisable(kind);
    cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  }

  void Start() override {
    AwaitDevice();
    for (const CUpti_ActivityKind kind : kTracedKinds) CheckCupti(cuptiActivityEnable(kind));
  }

  std::vector<Launch> Take() override {
    AwaitDevice();
    CheckCupti(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    size_t dropped = 0;
    CheckCupti(cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped));
    if (dropped > 0) {
      throw std::runtime_error(
          absl::StrCat("--profile: CUPTI dropped ", dropped, " records; try fewer --steps"));
    }
    Delivered& delivered = Delivered::Get();
    const std::lock_guard lock(delivered.mutex);
    return std::exchange(delivered.launches, {});
  }
};

}  // namespace

std::unique_ptr<Tracer> NewCudaTracer() { return std::make_unique<CudaTracer>(); }

}  // namespace tessera::diagnostics
