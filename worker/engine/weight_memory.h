#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace tessera::engine {

// Where weights that come and go are kept, on a device and beside it. None of it is from LibTorch's
// allocators, which would round it up and keep it.
class WeightMemory {
 public:
  // Addresses on the device that stay its own, whether or not there is memory behind them. Map and
  // unmap it on the thread that issues the device's work.
  class Range {
   public:
    virtual ~Range() = default;

    virtual std::byte* data() const = 0;
    // The contents are undefined. Throws c10::OutOfMemoryError.
    virtual void Map() = 0;
    // Waits for the queued work first.
    virtual void Unmap() = 0;
  };

  virtual ~WeightMemory() = default;

  // Runs `work` on a thread other than the one that issues plans, with a queue on the device that
  // waits for none of theirs, and waits for that queue. The next two are for such work.
  virtual void Aside(const std::function<void()>& work) = 0;
  // Not mapped.
  virtual std::unique_ptr<Range> Reserve(int64_t bytes) = 0;
  // Readies whole pages of host memory for Upload, while the result lasts.
  virtual std::shared_ptr<void> Pin(std::byte* host, int64_t bytes) = 0;

  // Queues a copy of `bytes` from `first` on, of what was pinned at `host`.
  virtual void Upload(std::byte* to, const std::byte* host, int64_t first, int64_t bytes) = 0;
  // Waits for the queued work.
  virtual void Finish() = 0;
};

std::unique_ptr<WeightMemory> OpenCpuWeightMemory();

}  // namespace tessera::engine
