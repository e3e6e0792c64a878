// The bytes that this process's tensors take on a device. A CPU's count from engine::OpenCpu on.
#pragma once

#include <cstdint>

#include <c10/core/CachingDeviceAllocator.h>

#include "worker/engine/counting_allocator.h"

namespace tessera::training {

inline c10::CachingAllocator::Stat GpuTensorBytes(c10::Device gpu) {
  const auto all_pools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return c10::getDeviceAllocator(gpu.type())
      ->getDeviceStats(gpu.index())
      .allocated_bytes[all_pools];
}

inline int64_t TensorBytes(c10::Device device) {
  return device.is_cpu() ? engine::CpuTensorBytes() : GpuTensorBytes(device).current;
}

// The most since the last call.
inline int64_t TakePeakTensorBytes(c10::Device device) {
  if (device.is_cpu()) return engine::TakePeakCpuTensorBytes();
  const int64_t peak = GpuTensorBytes(device).peak;
  c10::getDeviceAllocator(device.type())->resetPeakStats(device.index());
  return peak;
}

}  // namespace tessera::training
