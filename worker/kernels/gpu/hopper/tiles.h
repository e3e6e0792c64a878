// How the product's kernel cuts its work and its shared memory.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <cstdint>

#include "worker/kernels/gpu/hopper/instructions.h"
#include "worker/kernels/gpu/product.h"

namespace tessera::kernels::gpu::hopper {

inline constexpr int kBlockThreads = 3 * kGroupThreads;
inline constexpr int kSliceBytes = 128;  // Of each row, in one stage of the pipeline.
inline constexpr int kSharedBytes = 227 << 10;
inline constexpr int kStagingBytes = 16 * 64;  // A warp's 16 rows of 32 results.

// A block's two multiplying warpgroups each take `Slabs` times 64 rows of a tile. They share the
// tile, or with `Alternates` they take turns at whole tiles, so that one's epilogue runs beside the
// other's products.
template <int Slabs, int Columns, bool Alternates>
struct TileShape {
  static constexpr int kSlabs = Slabs;
  static constexpr int kColumns = Columns;
  static constexpr bool kAlternates = Alternates;
  static constexpr int kRows = 64 * Slabs * (Alternates ? 1 : 2);

  // Shared memory holds the stages, each warp's staging, each warpgroup's scale and bias for every
  // column, and two barriers for each stage.
  static constexpr int kStageBytes = (kRows + Columns) * kSliceBytes;
  static constexpr int kMostStages = 12;
  static constexpr int kOtherBytes = 8 * kStagingBytes + 2 * Columns * 8 + 2 * kMostStages * 8;
  static constexpr int kStages = std::min((kSharedBytes - kOtherBytes) / kStageBytes, kMostStages);
  static constexpr int kStagingAt = kStages * kStageBytes;
  static constexpr int kAffineAt = kStagingAt + 8 * kStagingBytes;
  static constexpr int kBarriersAt = kAffineAt + 2 * Columns * 8;
  static constexpr int kBytes = kStagingAt + kOtherBytes;
};

// The kernel's argument.
struct Plan {
  CUtensorMap x;
  CUtensorMap weight;  // [rows, taps, bytes]. A box is half a tile's columns.
  Product product;
  int cluster;       // 1, or 2 blocks whose tiles share their columns and so their weights' loads.
  int row_tiles;     // Counted in clusters.
  int column_tiles;  // Of y.
  int phases;        // 4 if the window upsamples, or else 1.
  int tile_columns;  // Of y.
  int outputs;       // The product's.
  int second_half;   // The weight's rows from a tile's first half to its second.
  int side;          // Of the filter; 1 for a linear layer.
  int slices;        // Of one tap's channels.

  __host__ __device__ int tiles() const { return row_tiles * column_tiles * phases; }
};

struct Tile {
  // Tiles go down 16 clusters' rows before they go right, so that those under way at one time share
  // what is in the L2 cache.
  __device__ Tile(const Plan& plan, int index, int tile_rows) {
    constexpr int kBand = 16;
    const int band_tiles = kBand * plan.column_tiles * plan.phases;
    const int first = index / band_tiles * kBand;
    const int height = min(kBand, plan.row_tiles - first);
    const int across = index % band_tiles / height;
    const int block = static_cast<int>(blockIdx.x) & (plan.cluster - 1);
    row = ((first + index % band_tiles % height) * plan.cluster + block) * tile_rows;
    phase = across / plan.column_tiles;
    column = across % plan.column_tiles * plan.tile_columns;
    weight_row = phase * static_cast<int>(plan.product.out) + column;
  }

  int row;  // Past the last one for the second block of a cluster that has only one tile left.
  int column;
  int phase;
  int weight_row;
};

}  // namespace tessera::kernels::gpu::hopper
