#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <ATen/ATen.h>

#include "worker/comm/communicator.h"
#include "worker/engine/messages.h"

namespace tessera::engine {

// A point in the device's queue of work. Any thread may use it.
class Marker {
 public:
  virtual ~Marker() = default;

  // Waits until the device has reached this point. Returns the device's time since `earlier`.
  virtual double AwaitSecondsSince(const Marker& earlier) const = 0;
};
using MarkerPtr = std::shared_ptr<const Marker>;

// Runs `rehearsal`, in which libraries pick algorithms and make workspaces. Then records the device
// work that `work` issues, without doing it, and returns a function that does it, on the same
// memory.
using Recorder = std::function<std::function<void()>(const std::function<void()>& rehearsal,
                                                     const std::function<void()>& work)>;

// All that differs between a CPU and a GPU. Open and use it on the thread that issues the work;
// only memory() may be called from others.
class Device {
 public:
  virtual ~Device() = default;

  virtual at::Device id() const = 0;
  virtual MarkerPtr Mark() = 0;
  virtual Memory memory() const = 0;
  virtual comm::Connector Connect(const comm::Rendezvous& rendezvous) const = 0;
  // Null if the device cannot record.
  virtual Recorder recorder() = 0;
  // Gives back the memory that loading used on the way, and notes what is then in use and free.
  virtual void FinishLoading() = 0;
  // The most memory in use since the last call, as a share of what was free after loading.
  virtual double TakeMemoryShare() = 0;
};

// Tensors beyond `max_bytes` throw c10::OutOfMemoryError; 0 is no limit. `sharers` is how many
// workers may be using the machine's memory.
std::unique_ptr<Device> OpenCpu(int64_t max_bytes = 0, int sharers = 1);
// Throws, with the reason, if there is no such GPU.
std::unique_ptr<Device> OpenCuda(int index, Dtype dtype, int64_t max_bytes = 0,
                                 Quantize quantize = Quantize::kNone);
// The memory of each GPU; none if there is no driver.
std::vector<int64_t> GpuMemoryBytes();

}  // namespace tessera::engine
