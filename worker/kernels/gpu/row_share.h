// For kernels that reduce over a row, which one warp or one block holds in its registers.
#pragma once

#include "worker/kernels/gpu/toolbox.h"

namespace tessera::kernels::gpu {

// The threads that share a row, each of which holds up to `Held` packs.
template <int Warps, int Held>
struct RowTeam {
  static constexpr int kHeld = Held;
  static constexpr int kMembers = Warps * kLanes;
  // Blocks are small, so that a few hundred rows reach every multiprocessor.
  static constexpr int kBlockRows = Warps == 1 ? 2 : 1;
  static constexpr int kBlockThreads = kBlockRows * kMembers;
  // On a multiprocessor. Left to itself, the compiler would spill registers to fit one more.
  static constexpr int kLeastBlocks = 512 / kBlockThreads;

  static Grid ForEachOf(int64_t rows) {
    return {.blocks = DivideUp(rows, kBlockRows), .threads = kBlockThreads};
  }

  __device__ static int64_t Row() { return int64_t{blockIdx.x} * kBlockRows + Thread() / kMembers; }
  __device__ static int Member() { return Thread() % kMembers; }

  // Every member must call it, and all get the same result.
  template <typename Combine>
  __device__ static float Reduce(float value, const Combine& combine) {
    value = ReduceOverWarp(value, combine);
    if constexpr (Warps > 1) {
      __shared__ float of_warps[Warps];
      __syncthreads();  // All have read those of an earlier call.
      if (Lane() == 0) of_warps[Warp()] = value;
      __syncthreads();
      value = of_warps[0];
#pragma unroll
      for (int warp = 1; warp < Warps; ++warp) value = combine(value, of_warps[warp]);
    }
    return value;
  }
};

// Holds 1280 channels of 16 bits.
using NarrowTeam = RowTeam<1, 5>;

// Calls body(Team()) with the first team that holds a whole row, or else with the last. Only packs
// of eight have a choice: the others are not worth the time that they would add to a build.
template <typename P, typename Team, typename... Larger, typename Body>
void WithTeam(int64_t channels, const Body& body) {
  if constexpr (P::kSize == 8 && sizeof...(Larger) > 0) {
    if (channels > int64_t{Team::kHeld} * Team::kMembers * P::kSize)
      return WithTeam<P, Larger...>(channels, body);
  }
  body(Team());
}

// A member's share of a row. What it cannot hold is read again each time.
template <typename P, typename Team>
class RowShare {
 public:
  // The row starts `first` elements after `base`. It is all zeros if that is null.
  __device__ RowShare(const void* base, int64_t first, int columns)
      : row_(base == nullptr ? nullptr : static_cast<const P*>(base) + first / P::kSize),
        columns_(columns) {
#pragma unroll
    for (int k = 0; k < Team::kHeld; ++k) {
      const int column = k * Team::kMembers + Team::Member();
      if (row_ != nullptr && column < columns_) held_[k] = {row_, column};
    }
  }

  // Calls visit(k, column, pack, those of `others` in that column) for the k-th pack that is held.
  template <typename Visit, typename... Others>
  __device__ void ForEachHeld(const Visit& visit, const Others&... others) const {
#pragma unroll
    for (int k = 0; k < Team::kHeld; ++k) {
      const int column = k * Team::kMembers + Team::Member();
      if (column < columns_) visit(k, column, *held_[k], *others.held_[k]...);
    }
  }

  // Calls visit(column, pack, those of `others`) for the rest.
  template <typename Visit, typename... Others>
  __device__ void ForEachUnheld(const Visit& visit, const Others&... others) const {
#pragma unroll 1
    for (int column = Team::kHeld * Team::kMembers + Team::Member(); column < columns_;
         column += Team::kMembers) {
      visit(column, Read(column), others.Read(column)...);
    }
  }

  // Likewise for all.
  template <typename Visit, typename... Others>
  __device__ void ForEach(const Visit& visit, const Others&... others) const {
    ForEachHeld([&](int /*k*/, int column, const auto&... packs) { visit(column, packs...); },
                others...);
    ForEachUnheld(visit, others...);
  }

  // Of term(value) over the whole row. Every member must call it.
  template <typename Term>
  __device__ float Sum(const Term& term) const {
    float sum = 0;
    ForEach([&](int /*column*/, const P& x) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) sum += term(x[i]);
    });
    return Team::Reduce(sum, [](float a, float b) { return a + b; });
  }

  // Writes a row of e4m3 and its scale. Its values are make(column, pack, those of `others`), as
  // Floats<P>. Every member must call it.
  template <typename Make, typename... Others>
  __device__ void Quantise(const Make& make, uint8_t* values, float* scale,
                           const Others&... others) const {
    // This passes over a NaN, which stays one in the result and so reaches the product anyway.
    const auto larger = [](float a, float b) { return fmaxf(a, b); };
    float largest = 0;
    const auto measure = [&](const Floats<P>& y) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) largest = larger(largest, fabsf(y[i]));
    };
    Floats<P> made[Team::kHeld] = {};
    ForEachHeld(
        [&](int k, int column, const auto&... packs) { measure(made[k] = make(column, packs...)); },
        others...);
    ForEachUnheld([&](int column, const auto&... packs) { measure(make(column, packs...)); },
                  others...);

    const float unit = larger(Team::Reduce(largest, larger) / kLargestFp8, kLeastFp8Scale);
    if (Team::Member() == 0) *scale = unit;
    const float per_unit = 1 / unit;
    const auto store = [&](int column, const Floats<P>& y) {
      float units[P::kSize];
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) units[i] = y[i] * per_unit;
      StoreFp8(units, values, column);
    };
    ForEachHeld([&](int k, int column, const P& /*x*/) { store(column, made[k]); });
    ForEachUnheld([&](int column, const auto&... packs) { store(column, make(column, packs...)); },
                  others...);
  }

 private:
  __device__ P Read(int column) const { return row_ == nullptr ? P() : Load<P>(row_, column); }

  const P* row_;
  int columns_;
  Fetched<P> held_[Team::kHeld];
};

}  // namespace tessera::kernels::gpu
