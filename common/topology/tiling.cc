#include "common/topology/tiling.h"

#include <algorithm>

namespace tessera {
namespace {

// Each is a whole number of rows on both sides of the segment that reads it.
std::vector<int64_t> MarginsOf(const NetworkShape& network, SegmentRange range) {
  std::vector<int64_t> margins = {0};
  for (int i = range.end - 1; i >= range.begin; --i) {
    const auto [finer, coarser] = std::minmax(network.value(i).level, network.value(i + 1).level);
    int64_t margin = margins.back();
    for (const LayerShape& layer : network.segments[i].layers)
      margin += (layer.kernel / 2) << finer;
    margins.push_back(Extent::Square(margin).AtLevel(coarser).height << coarser);
  }
  std::ranges::reverse(margins);
  return margins;
}

}  // namespace

std::vector<TileRun> PlanTiles(const NetworkShape& network, Extent part, int64_t tile_values) {
  // A segment holds about this many tensors of a tile, which together are to be one held value.
  constexpr int64_t kTileTensors = 4;
  constexpr int64_t kLeastRows = 32;  // Thinner tiles would be mostly margins.
  const int deepest = network.deepest_level();
  const auto size_of = [&](ValueId id) {
    return part.AtLevel(network.value(id).level).pixels() * network.value(id).channels;
  };
  std::vector<TileRun> runs;
  int64_t largest = 0;
  for (ValueId begin = 0, end = 1; end <= network.output_id(); ++end) {
    largest = std::max({largest, size_of(end - 1), size_of(end)});
    if (end < network.output_id() && network.value(end).level < deepest &&
        size_of(end) > tile_values) {
      continue;
    }
    TileRun& run = runs.emplace_back(TileRun{{begin, end}});
    if (end - begin > 1) {
      const int64_t rows = std::max(kLeastRows, tile_values / kTileTensors * part.height / largest);
      run.rows = std::max<int64_t>(1, rows >> deepest) << deepest;
      run.margins = MarginsOf(network, run.range);
    }
    begin = end;
    largest = 0;
  }
  return runs;
}

}  // namespace tessera
