#include "worker/engine/counting_allocator.h"

#include <malloc.h>

#include <atomic>
#include <cstdlib>

#include <c10/core/CPUAllocator.h>

namespace tessera::engine {
namespace {

std::atomic<int64_t> tensor_bytes = 0;
std::atomic<int64_t> peak_tensor_bytes = 0;
std::atomic<int64_t> tensor_limit = 0;

int64_t BytesOf(void* data) { return static_cast<int64_t>(malloc_usable_size(data)); }

void FreeCounted(void* data) {
  tensor_bytes -= BytesOf(data);
  std::free(data);
}

class CountingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    constexpr size_t kAlignment = 64;
    const int64_t wanted = tensor_bytes + static_cast<int64_t>(bytes);
    TORCH_CHECK_WITH(OutOfMemoryError, tensor_limit == 0 || wanted <= tensor_limit,
                     "out of memory: ", wanted, " bytes are wanted, and --max-memory is ",
                     tensor_limit.load());
    void* data = nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, bytes == 0 || posix_memalign(&data, kAlignment, bytes) == 0,
                     "out of memory for ", bytes, " more bytes");
    const int64_t now = tensor_bytes += BytesOf(data);
    for (int64_t peak = peak_tensor_bytes;
         now > peak && !peak_tensor_bytes.compare_exchange_weak(peak, now);) {
    }
    return {data, data, FreeCounted, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return FreeCounted; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

void CountCpuTensors(int64_t limit_bytes) {
  static auto* const allocator = new CountingAllocator;  // Tensors may outlive static objects.
  tensor_limit = limit_bytes;
  c10::SetCPUAllocator(allocator);
}

int64_t CpuTensorBytes() { return tensor_bytes; }
int64_t TakePeakCpuTensorBytes() { return peak_tensor_bytes.exchange(tensor_bytes); }

}  // namespace tessera::engine
