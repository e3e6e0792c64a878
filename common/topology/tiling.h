// Where a VAE is cut into tiles: strips of the image's full width that go through it in turn.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "common/topology/model_shape.h"

namespace tessera {

inline constexpr int64_t kUntiled = std::numeric_limits<int64_t>::max();
// The most values that a video's decoder takes at once, however much memory there is.
inline constexpr int64_t kVideoTileValues = int64_t{32} << 20;

// The segments from one value that is held whole to the next. Rows are at level 0.
struct TileRun {
  SegmentRange range;
  int64_t rows = 0;  // Of a tile; 0 if the run is not tiled.
  // For each of its values, first and last included: the rows to either side of a tile that the
  // later convolutions read.
  std::vector<int64_t> margins;
};

// Holds whole the network's input and output, the values of its deepest level, and those of at most
// `tile_values` in `part`. Each segment reads just the one value that the segment before it has
// made, and the network attends only at its deepest level.
std::vector<TileRun> PlanTiles(const NetworkShape& network, Extent part, int64_t tile_values);

}  // namespace tessera
