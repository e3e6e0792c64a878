#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <ATen/ATen.h>

#include "worker/comm/communicator.h"
#include "worker/engine/messages.h"
#include "worker/engine/weight_memory.h"

namespace tessera::engine {

// A point in the device's queue of work. Any thread may use it.
class Marker {
 public:
  virtual ~Marker() = default;

  // Waits until the device has reached this point. Returns the device's time since `earlier`.
  virtual double AwaitSecondsSince(const Marker& earlier) const = 0;
};
using MarkerPtr = std::shared_ptr<const Marker>;

// The memory of the tensors that some graphs make as they run. It is freed with the last of those
// graphs, and cannot then be used again.
struct ScratchPool {
  std::pair<uint64_t, uint64_t> id;  // The recorder's; zeros before the first recording.
  int64_t bytes = 0;                 // But for the tensors that outlive a recording.
};

// Runs `warm_up`, in which libraries pick algorithms and make workspaces. Then records the device
// work that `work` issues, without doing it, and returns a function that does it, on the same
// memory.
using Recorder = std::function<std::function<void()>(
    const std::function<void()>& warm_up, const std::function<void()>& work, ScratchPool& pool)>;

struct GraphMemory {
  int64_t all_bytes = 0;
  // Of the graphs that the plan has not used: allocated, but not on its account.
  int64_t idle_tensor_bytes = 0;
  // Of those that it has used: on its account, though a replay allocates nothing.
  int64_t used_scratch_bytes = 0;
};

// Of the memory that was free after loading.
struct MemoryShares {
  double plan = 0;  // The most that requests took.
  double held = 0;  // What stays taken when they end: all graphs.
};

// All that differs between a CPU and a GPU, and the account of its memory. Open and use it on the
// thread that issues the work; only id() and memory() may be called from others.
class Device {
 public:
  virtual ~Device() = default;

  virtual at::Device id() const = 0;
  virtual MarkerPtr Mark() = 0;
  virtual Memory memory() const = 0;
  virtual comm::Connector Connect(const comm::Rendezvous& rendezvous) const = 0;
  // Null if the device cannot record.
  virtual Recorder recorder() = 0;
  // It must not outlast the device.
  virtual std::unique_ptr<WeightMemory> OpenWeightMemory() { return OpenCpuWeightMemory(); }

  // Returns to the system what the allocators keep for later.
  virtual void ReleaseCaches() = 0;
  // Gives back the memory that loading used on the way, and notes what is then in use and free.
  // `lent_bytes` is what others that share its memory leave to it, or take if it is negative.
  void FinishLoading(int64_t lent_bytes = 0);
  // With several models, whenever another runs: what the WeightMemory takes now, and what is to
  // count as free after loading.
  void SetWeights(int64_t mapped_bytes, int64_t room_bytes);
  // What was free after loading. Before then, what is free now.
  int64_t free_bytes() const;
  // Runs `work`, whose peak is charged to no request. What it leaves allocated is charged from then
  // on. Calls may nest, but are not for recorded work.
  void Uncounted(const std::function<void()>& work);
  void SetGraphMemory(const GraphMemory& memory);
  // Since the last call.
  MemoryShares TakeMemoryShares();

 protected:
  // How much more the tensors may take.
  virtual int64_t AvailableBytes() const = 0;
  // The most that they have taken since the last call.
  virtual int64_t TakePeakBytes() = 0;
  // Lowers by so much any limit that it was opened with.
  virtual void LeaveUnused(int64_t /*bytes*/) {}

 private:
  // Call it before any change in how the tensors' bytes are divided.
  void ChargePeak();

  int64_t loaded_bytes_ = 0;
  int64_t spare_bytes_ = 0;  // 0 until loading is finished.
  GraphMemory graphs_;
  int64_t plan_bytes_ = 0;
  int uncounted_depth_ = 0;
};

// Tensors beyond `max_bytes` throw c10::OutOfMemoryError; 0 is no limit. `sharers` is how many
// workers may be using the machine's memory.
std::unique_ptr<Device> OpenCpu(int64_t max_bytes = 0, int sharers = 1);
// Throws, with the reason, if there is no such GPU or LibTorch cannot use it.
std::unique_ptr<Device> OpenCuda(int index, Dtype dtype, int64_t max_bytes = 0,
                                 Quantize quantize = Quantize::kNone);
// 86 for 8.6.
int ComputeCapability(int index);
// The memory of each GPU; none if there is no driver.
std::vector<int64_t> GpuMemoryBytes();

}  // namespace tessera::engine
