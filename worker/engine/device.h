#pragma once

#include <filesystem>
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
  virtual comm::Connector Connect(const std::filesystem::path& rendezvous_file) const = 0;
  // Null if the device cannot record.
  virtual Recorder recorder() = 0;
  // Gives back the memory that loading used on the way.
  virtual void ReleaseUnusedMemory() = 0;
};

std::unique_ptr<Device> OpenCpu();
// Throws, with the reason, if there is no such GPU.
std::unique_ptr<Device> OpenCuda(int index, Dtype dtype);
// The memory of each GPU; none if there is no driver.
std::vector<int64_t> GpuMemoryBytes();

}  // namespace tessera::engine
