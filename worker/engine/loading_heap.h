#pragma once

#include <malloc.h>

namespace tessera::engine {

// While this lasts, each large block of host memory is a mapping of its own, which goes back to the
// system when it is freed. In the heap, a model's temporaries leave holes between its weights that
// glibc's aligned allocations never fill again, and those came to more than the model with fp8.
class LoadingHeap {
 public:
  // The most that glibc takes, and where its own threshold tends.
  static constexpr int kLargestMmapThreshold = 32 << 20;

  LoadingHeap() { mallopt(M_MMAP_THRESHOLD, 1 << 20); }
  LoadingHeap(const LoadingHeap&) = delete;
  ~LoadingHeap() { mallopt(M_MMAP_THRESHOLD, kLargestMmapThreshold); }
};

}  // namespace tessera::engine
