#include <sys/mman.h>

#include <cstring>

#include <c10/util/Exception.h>

#include "worker/engine/weight_memory.h"
#include "worker/weights/pages.h"

namespace tessera::engine {
namespace {

// As on a GPU, to touch it while it is not mapped is a fault.
class CpuRange final : public WeightMemory::Range {
 public:
  explicit CpuRange(int64_t bytes) : pages_(bytes) {
    mprotect(pages_.data(), pages_.size(), PROT_NONE);
  }

  std::byte* data() const override { return pages_.data(); }

  void Map() override {
    TORCH_CHECK_WITH(OutOfMemoryError,
                     mprotect(pages_.data(), pages_.size(), PROT_READ | PROT_WRITE) == 0,
                     "out of memory for ", pages_.size(), " bytes of weights");
  }

  void Unmap() override {
    madvise(pages_.data(), pages_.size(), MADV_DONTNEED);
    mprotect(pages_.data(), pages_.size(), PROT_NONE);
  }

 private:
  weights::Pages pages_;
};

class CpuWeightMemory final : public WeightMemory {
 public:
  void Aside(const std::function<void()>& work) override { work(); }
  std::unique_ptr<Range> Reserve(int64_t bytes) override {
    return std::make_unique<CpuRange>(bytes);
  }
  std::shared_ptr<void> Pin(std::byte* /*host*/, int64_t /*bytes*/) override { return nullptr; }
  void Upload(std::byte* to, const std::byte* host, int64_t first, int64_t bytes) override {
    if (bytes > 0) std::memcpy(to, host + first, bytes);
  }
  void Finish() override {}
};

}  // namespace

std::unique_ptr<WeightMemory> OpenCpuWeightMemory() { return std::make_unique<CpuWeightMemory>(); }

}  // namespace tessera::engine
