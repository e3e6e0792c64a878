#include "worker/engine/tiles.h"

#include <algorithm>
#include <vector>

namespace tessera::engine {
namespace {

constexpr int64_t kTileOverlap = kTileSide / 4;

// A tile's run along one side, in latents.
struct TileRun {
  int64_t begin;
  int64_t end;
  bool is_last;

  // The tile's weight at each of its pixels. Where two tiles overlap, theirs add up to 1.
  at::Tensor Fade(int64_t scale, const at::TensorOptions& options) const {
    const at::Tensor ramp =
        (at::arange((end - begin) * scale, options) + 0.5) / (kTileOverlap * scale);
    at::Tensor weights = at::ones_like(ramp);
    if (begin > 0) weights = at::minimum(weights, ramp);
    return is_last ? weights : at::minimum(weights, ramp.flip(0));
  }
};

std::vector<TileRun> TileRuns(int64_t length) {
  std::vector<TileRun> runs;
  for (int64_t begin = 0; runs.empty() || !runs.back().is_last; begin += kTileSide - kTileOverlap)
    runs.push_back({begin, std::min(begin + kTileSide, length), begin + kTileSide >= length});
  return runs;
}

}  // namespace

at::Tensor DecodeInTiles(const at::Tensor& latents,
                         const std::function<at::Tensor(const at::Tensor&)>& decode) {
  const at::TensorOptions options = latents.options().dtype(at::kFloat);
  at::Tensor picture;
  for (const TileRun rows : TileRuns(latents.size(1))) {
    for (const TileRun columns : TileRuns(latents.size(2))) {
      const auto part_of = [&](const at::Tensor& whole, int64_t scale) {
        return whole.slice(1, rows.begin * scale, rows.end * scale)
            .slice(2, columns.begin * scale, columns.end * scale);
      };
      const at::Tensor tile = decode(part_of(latents, 1).contiguous());
      const int64_t scale = tile.size(1) / (rows.end - rows.begin);
      if (!picture.defined()) {
        picture =
            at::zeros({1, latents.size(1) * scale, latents.size(2) * scale, tile.size(3)}, options);
      }
      const at::Tensor weights = at::outer(rows.Fade(scale, options), columns.Fade(scale, options));
      part_of(picture, scale).addcmul_(tile, weights.unsqueeze(2));
    }
  }
  return picture;
}

}  // namespace tessera::engine
