// Attention with heads of 64 channels on the tensor cores of compute capability 9.0.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "worker/kernels/gpu/kernels.h"
#include "worker/kernels/way.h"

namespace tessera::kernels::gpu::hopper {

struct Attention {
  static constexpr int64_t kHeadSize = 64;

  // [batch, tokens, channels]. The data is aligned to 16 bytes, and so are the strides, which count
  // elements.
  struct Tokens {
    const void* data;
    int64_t count;
    int64_t sample_stride;
    int64_t token_stride;
  };

  Element element;  // Of 16 bits.
  int64_t batch;
  int64_t heads;
  Tokens queries;
  Tokens keys;               // Twice as wide: each has its value after it.
  PerSample<void> key_bias;  // [batch, keys], finite, added to the scores. Or null.
  void* y = nullptr;         // Like the queries, but contiguous.
};

// The likeliest to be fastest first.
std::vector<Way> Tilings(const Attention& attention);

// Queues the attention on the stream. `tiling` is among Tilings(attention).
void Attend(const Attention& attention, const std::string& tiling, Stream stream);

}  // namespace tessera::kernels::gpu::hopper
