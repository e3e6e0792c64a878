// From a warpgroup's sums to y. Scales, bias and activation apply where the sums are. The results
// then pass through shared memory, 16 rows by 32 columns at a time, so that a thread has 16 bytes
// of one row for the gate, the residual and the store.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "worker/kernels/gpu/activations.h"
#include "worker/kernels/gpu/hopper/instructions.h"
#include "worker/kernels/gpu/hopper/tiles.h"

namespace tessera::kernels::gpu::hopper {

template <typename Shape, Operand Type>
class Epilogue {
 public:
  using Sums = float[Shape::kSlabs][Shape::kColumns / 2];

  // Starts the loads that the results will need, so call it before the tile's products. `group` is
  // 0 or 1, and all its threads take part.
  __device__ Epilogue(const Plan& plan, const Tile& tile, int group, uint8_t* shared)
      : product_(plan.product),
        is_bf16_(Type == Operand::kE4m3 ? product_.element == Element::kBf16
                                        : Type == Operand::kBf16),
        lane_(threadIdx.x % 32),
        column_(tile.column + lane_ % 4 * 8),
        staging_(shared + Shape::kStagingAt + (threadIdx.x / 32 - 4) * kStagingBytes),
        affine_(reinterpret_cast<float2*>(shared + Shape::kAffineAt) + group * Shape::kColumns),
        barrier_(1 + group) {
    const int first_row = tile.row + (Shape::kAlternates ? 0 : group * 64 * Shape::kSlabs) +
                          threadIdx.x / 32 % 4 * 16 + lane_ / 4;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int row = first_row + i / 2 * 64 + i % 2 * 8;
      const bool exists = row < product_.rows;
      rows_[i] = exists ? RowOfY(row, tile.phase) : -1;
      if constexpr (Type == Operand::kE4m3)
        row_scales_[i] = product_.x_scales[exists && product_.window.side == 0 ? row : 0];
    }
#pragma unroll
    for (int i = 0; i < kOwnColumns; ++i) columns_[i] = ScaleAndBias(plan, tile, OwnColumn(i));
#pragma unroll
    for (int step = 0; step < kAhead; ++step) LoadResidual(step);
  }

  __device__ void Store(const Sums& sums) {
    SyncAt(barrier_, kGroupThreads);  // All have read the previous tile's.
#pragma unroll
    for (int i = 0; i < kOwnColumns; ++i) {
      if (OwnColumn(i) < Shape::kColumns)
        affine_[OwnColumn(i)] = {columns_[i].scale, Widen(columns_[i].bias).x};
    }
    SyncAt(barrier_, kGroupThreads);
    if (product_.activation == Activation::kGeglu) {
      StoreAs<Activation::kGeglu>(sums);
    } else if (product_.activation == Activation::kSwiglu) {
      StoreAs<Activation::kSwiglu>(sums);
    } else if (product_.activation == Activation::kTanhGelu) {
      StoreAs<Activation::kTanhGelu>(sums);
    } else {
      StoreAs<Activation::kNone>(sums);
    }
  }

 private:
  static constexpr int kOwnRows = 2 * Shape::kSlabs;
  static constexpr int kOwnColumns = (Shape::kColumns + kGroupThreads - 1) / kGroupThreads;
  // A step is 32 columns of one slab.
  static constexpr int kSteps = (Shape::kColumns + 31) / 32 * Shape::kSlabs;
  // The steps whose residuals are in registers: all, if the sums leave room.
  static constexpr int kAhead = Shape::kSlabs * Shape::kColumns <= 160 ? kSteps : 3;

  // The bias stays as it is stored, so that nothing waits for its load before the products.
  struct Column {
    float scale = 1;
    uint16_t bias = 0;
  };

  __device__ static int OwnColumn(int i) { return i * kGroupThreads + threadIdx.x % kGroupThreads; }

  __device__ int RowOfY(int row, int phase) const {
    if (!product_.window.upsamples) return row;
    const int width = static_cast<int>(product_.window.width);
    return (row / width * 2 + phase / 2) * 2 * width + row % width * 2 + phase % 2;
  }

  __device__ Column ScaleAndBias(const Plan& plan, const Tile& tile, int column) const {
    constexpr int kHalf = Shape::kColumns / 2;
    const int offset = column < kHalf ? column : column - kHalf + plan.second_half;
    Column affine;
    if (column >= Shape::kColumns || tile.column + offset >= plan.outputs) return affine;
    if constexpr (Type == Operand::kE4m3)
      affine.scale = product_.weight_scales[tile.weight_row + offset];
    if (product_.bias != nullptr)
      affine.bias = static_cast<const uint16_t*>(product_.bias)[tile.column + offset];
    return affine;
  }

  __device__ float2 Widen(uint32_t pair) const {
    if (is_bf16_) return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
    return __half22float2(reinterpret_cast<const __half2&>(pair));
  }

  __device__ uint32_t Narrow(float2 pair) const {
    const __nv_bfloat162 wide_range = __float22bfloat162_rn(pair);
    const __half2 half = __float22half2_rn(pair);
    return is_bf16_ ? reinterpret_cast<const uint32_t&>(wide_range)
                    : reinterpret_cast<const uint32_t&>(half);
  }

  // Whether this thread has 16 bytes of y in its i-th row and that chunk of the first `columns`.
  __device__ bool Has(int i, int chunk, int columns) const {
    return rows_[i] >= 0 && column_ + chunk * 32 < static_cast<int>(product_.out) &&
           (chunk * 32 + 32 <= columns || chunk * 32 + lane_ % 4 * 8 < columns);
  }
  __device__ int64_t PackOf(int i, int chunk) const {
    return int64_t{rows_[i]} * static_cast<int>(product_.out / 8) + column_ / 8 + chunk * 4;
  }

  __device__ void LoadResidual(int step) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int i = step % Shape::kSlabs * 2 + half;
      const int chunk = step / Shape::kSlabs;
      residuals_[step % kAhead][half] =
          product_.residual != nullptr && Has(i, chunk, Shape::kColumns)
              ? static_cast<const uint4*>(product_.residual)[PackOf(i, chunk)]
              : uint4{};
    }
  }

  // This thread's two of the eight columns from 8 * octet, in its i-th row.
  __device__ float2 Affine(const Sums& sums, int i, int octet) const {
    const float4 by = reinterpret_cast<const float4*>(affine_)[octet * 4 + lane_ % 4];
    const float first = sums[i / 2][octet * 4 + i % 2 * 2];
    const float second = sums[i / 2][octet * 4 + i % 2 * 2 + 1];
    if constexpr (Type != Operand::kE4m3) return {first + by.y, second + by.w};
    return {first * row_scales_[i] * by.x + by.y, second * row_scales_[i] * by.z + by.w};
  }

  template <Activation Kind>
  __device__ uint32_t Result(const Sums& sums, int i, int octet) const {
    const float2 value = Affine(sums, i, octet);
    float2 second = {};
    if constexpr (kIsGated<Kind>) second = Affine(sums, i, octet + Shape::kColumns / 16);
    return Narrow({Activated<Kind>(value.x, second.x), Activated<Kind>(value.y, second.y)});
  }

  // Swizzled, so that neither eight rows of one octet nor two whole rows meet in a bank.
  __device__ uint8_t* Staged(int row, int octet) const {
    return staging_ + row * 64 + (octet ^ (row / 2 % 4)) * 16;
  }

  __device__ uint32_t MultiplyAdd(uint32_t a, uint32_t b, uint32_t c) const {
    uint32_t result;
    if (is_bf16_) {
      asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    } else {
      asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    }
    return result;
  }

  __device__ uint4 GateAndAdd(uint4 y, uint4 residual, int i, int chunk) const {
    const uint32_t ones = Narrow({1, 1});
    uint4 gate = {ones, ones, ones, ones};
    if (product_.gate.data != nullptr) {
      const int sample = rows_[i] / static_cast<int>(product_.sample_rows);
      gate = static_cast<const uint4*>(
          product_.gate.data)[(sample * product_.gate.stride + column_) / 8 + chunk * 4];
    }
    return {MultiplyAdd(y.x, gate.x, residual.x), MultiplyAdd(y.y, gate.y, residual.y),
            MultiplyAdd(y.z, gate.z, residual.z), MultiplyAdd(y.w, gate.w, residual.w)};
  }

  template <Activation Kind>
  __device__ void StoreAs(const Sums& sums) {
    constexpr int kOctets = Shape::kColumns / (kIsGated<Kind> ? 16 : 8);
#pragma unroll
    for (int step = 0; step < (kOctets + 3) / 4 * Shape::kSlabs; ++step) {
      const int chunk = step / Shape::kSlabs;
      const int upper = step % Shape::kSlabs * 2;
      uint32_t pairs[2][4] = {};
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        if (chunk * 4 + k / 2 < kOctets)
          pairs[k / 4][k % 4] = Result<Kind>(sums, upper + k % 2, chunk * 4 + k / 2);
      }
      __syncwarp();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        StoreMatrices(__cvta_generic_to_shared(Staged(lane_ % 16, 2 * half + lane_ / 16)),
                      pairs[half]);
      }
      __syncwarp();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint4 y = *reinterpret_cast<const uint4*>(Staged(lane_ / 4 + 8 * half, lane_ % 4));
        if (!Has(upper + half, chunk, kOctets * 8)) continue;
        if constexpr (Kind == Activation::kNone)
          y = GateAndAdd(y, residuals_[step % kAhead][half], upper + half, chunk);
        static_cast<uint4*>(product_.y)[PackOf(upper + half, chunk)] = y;
      }
      if (Kind == Activation::kNone && step + kAhead < kSteps) LoadResidual(step + kAhead);
    }
  }

  const Product& product_;
  const bool is_bf16_;
  const int lane_;
  const int column_;  // The first of y's that this thread stores.
  uint8_t* const staging_;
  float2* const affine_;
  const int barrier_;
  int rows_[kOwnRows];  // Of y; negative past its end.
  float row_scales_[kOwnRows];
  Column columns_[kOwnColumns];
  uint4 residuals_[kAhead][2];
};

}  // namespace tessera::kernels::gpu::hopper
