// Makes CPU tensors as accountable as LibTorch makes those of a GPU. The counts are the process's.
#pragma once

#include <cstdint>

namespace tessera::engine {

// From now on CPU tensors are counted, and one that would take the count past `limit_bytes` throws
// c10::OutOfMemoryError. 0 is no limit.
void CountCpuTensors(int64_t limit_bytes);

int64_t CpuTensorBytes();
// The most since the last call.
int64_t TakePeakCpuTensorBytes();

}  // namespace tessera::engine
