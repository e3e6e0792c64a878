#include "common/media/fit.h"

#include <algorithm>
#include <string>

namespace tessera::media {
namespace {

// In its own proportions, with one side of `frame`: the larger such size if it `covers`.
Extent InProportion(Extent own, Extent frame, bool covers) {
  const bool is_wider = own.width * frame.height > frame.width * own.height;
  if (is_wider == covers)
    return {frame.height, std::max<int64_t>(1, own.width * frame.height / own.height)};
  return {std::max<int64_t>(1, own.height * frame.width / own.width), frame.width};
}

// Appends `count` times what Pillow's bicubic filter finds at the very edge of an image, half a
// sample beyond the line `last`, which follows the line `before`.
void AppendEdge(const char* last, const char* before, int64_t size, int64_t count,
                std::string& out) {
  std::string edge(size, '\0');
  std::transform(last, last + size, before, edge.begin(), [](uint8_t outer, uint8_t inner) {
    return static_cast<char>(std::clamp((9 * outer - inner + 4) / 8, 0, 255));
  });
  for (int64_t i = 0; i < count; ++i) out += edge;
}

// Takes `samples` as [outer, old_length, inner] and gives [outer, new_length, inner].
std::string DrawOutEdges(const std::string& samples, int64_t outer, int64_t old_length,
                         int64_t new_length, int64_t inner) {
  const int64_t margin = new_length / 2 - old_length / 2;
  const int64_t inwards = old_length > 1 ? inner : 0;
  std::string out;
  out.reserve(outer * new_length * inner);
  for (int64_t block = 0; block < outer; ++block) {
    const char* const first = samples.data() + block * old_length * inner;
    const char* const last = first + (old_length - 1) * inner;
    AppendEdge(first, first + inwards, inner, margin, out);
    out.append(first, old_length * inner);
    AppendEdge(last, last - inwards, inner, new_length - old_length - margin, out);
  }
  return out;
}

}  // namespace

Raster Fit(const Raster& raster, Extent extent, Fitting fitting) {
  if (fitting == Fitting::kStretch) return Resize(raster, extent);
  const Extent scaled = InProportion(raster.extent, extent, fitting == Fitting::kCrop);
  if (fitting == Fitting::kCrop) {
    return ResizePart(
        raster, scaled,
        {scaled.height / 2 - extent.height / 2, scaled.width / 2 - extent.width / 2, extent});
  }
  const std::string inside = Resize(raster, scaled).pixels;
  const int channels = raster.channels;
  return {extent, channels,
          scaled.width == extent.width
              ? DrawOutEdges(inside, 1, scaled.height, extent.height, extent.width * channels)
              : DrawOutEdges(inside, extent.height, scaled.width, extent.width, channels)};
}

}  // namespace tessera::media
