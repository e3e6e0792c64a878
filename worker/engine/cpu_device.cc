#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <limits>
#include <string>

#include "worker/comm/transports.h"
#include "worker/engine/counting_allocator.h"
#include "worker/engine/device.h"
#include "worker/engine/host_memory.h"
#include "worker/engine/loading_heap.h"

namespace tessera::engine {
namespace {

// The CPU does its work as it is issued, so it has always reached a marker.
class ClockMarker final : public Marker {
 public:
  double AwaitSecondsSince(const Marker& earlier) const override {
    const auto elapsed = time_ - dynamic_cast<const ClockMarker&>(earlier).time_;
    return std::chrono::duration<double>(elapsed).count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

class CpuDevice final : public Device {
 public:
  CpuDevice(int64_t max_bytes, int sharers) : max_bytes_(max_bytes), sharers_(sharers) {
    CountCpuTensors(max_bytes);
    // Each step frees and allocates the same activations. Keep their pages rather than fault them
    // in again, as glibc by default would have it.
    mallopt(M_MMAP_THRESHOLD, LoadingHeap::kLargestMmapThreshold);
    mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
  }

  at::Device id() const override { return at::kCPU; }
  MarkerPtr Mark() override { return std::make_shared<ClockMarker>(); }

  Memory memory() const override {
    const struct mallinfo2 heap = mallinfo2();
    Memory memory = {.allocated_bytes = static_cast<int64_t>(heap.uordblks + heap.hblkhd)};
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word;) {
      if (word == "VmRSS:" && status >> memory.reserved_bytes) memory.reserved_bytes *= 1024;
      if (word == "VmHWM:" && status >> memory.peak_bytes) memory.peak_bytes *= 1024;
    }
    return memory;
  }

  comm::Connector Connect(const comm::Rendezvous& rendezvous) const override {
    return comm::GlooConnector(rendezvous);
  }
  Recorder recorder() override { return nullptr; }

  void ReleaseCaches() override { malloc_trim(0); }

 protected:
  int64_t AvailableBytes() const override {
    const int64_t heap = memory().allocated_bytes;
    if (max_bytes_ == 0) return HostMemoryBytes() / sharers_ - heap;
    return std::min(max_bytes_ - CpuTensorBytes(), HostMemoryBytes() - heap);
  }
  int64_t TakePeakBytes() override { return TakePeakCpuTensorBytes(); }
  void LeaveUnused(int64_t bytes) override {
    if (max_bytes_ > 0) CountCpuTensors(std::max<int64_t>(1, max_bytes_ - bytes));
  }

 private:
  int64_t max_bytes_;
  int sharers_;
};

}  // namespace

std::unique_ptr<Device> OpenCpu(int64_t max_bytes, int sharers) {
  return std::make_unique<CpuDevice>(max_bytes, sharers);
}

}  // namespace tessera::engine
