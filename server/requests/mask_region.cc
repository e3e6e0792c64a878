#include "server/requests/mask_region.h"

#include <algorithm>
#include <string_view>

#include "common/media/blur.h"

namespace tessera::server {
namespace {

// Around all that is not black, with a margin, and within the mask.
media::Box BoundsOfMask(const media::Raster& mask, int64_t margin) {
  const auto [height, width] = mask.extent;
  int64_t top = height;
  int64_t left = width;
  int64_t bottom = 0;
  int64_t right = 0;
  for (int64_t y = 0; y < height; ++y) {
    const std::string_view row = std::string_view(mask.pixels).substr(y * width, width);
    const size_t first = row.find_first_not_of('\0');
    if (first == std::string_view::npos) continue;
    top = std::min(top, y);
    bottom = y + 1;
    left = std::min(left, static_cast<int64_t>(first));
    right = std::max(right, static_cast<int64_t>(row.find_last_not_of('\0')) + 1);
  }
  if (bottom == 0) return {};
  top = std::max<int64_t>(top - margin, 0);
  left = std::max<int64_t>(left - margin, 0);
  return {
      top, left, {std::min(bottom + margin, height) - top, std::min(right + margin, width) - left}};
}

// Lengthens a run at both ends, and moves it back within 0 and `limit`.
void Lengthen(double wanted, int64_t limit, int64_t& first, int64_t& length) {
  const auto added = static_cast<int64_t>(wanted - static_cast<double>(length));
  length = std::min(length + added, limit);
  first = std::clamp<int64_t>(first - added / 2, 0, limit - length);
}

double AspectOf(Extent extent) {
  return static_cast<double>(extent.width) / static_cast<double>(extent.height);
}

}  // namespace

bool PaintsAnything(const media::Raster& mask) {
  return std::ranges::any_of(mask.pixels, [](uint8_t grey) { return grey >= 128; });
}

void BlurMask(float deviation, media::Raster& mask) {
  if (deviation == 0) return;
  const media::Box box = BoundsOfMask(mask, media::ReachOfBlur(deviation));
  if (box.extent.pixels() == 0) return;
  const media::Raster part = media::GaussianBlur(media::Crop(mask, box), deviation);
  for (int64_t y = 0; y < box.extent.height; ++y) {
    std::copy_n(&part.pixels[y * box.extent.width], box.extent.width,
                &mask.pixels[(box.top + y) * mask.extent.width + box.left]);
  }
}

media::Box CropRegion(const media::Raster& mask, int64_t padding, Extent painted) {
  media::Box box = BoundsOfMask(mask, padding);
  Extent& size = box.extent;
  const double aspect = AspectOf(painted);
  if (AspectOf(size) > aspect) {
    Lengthen(static_cast<double>(size.width) / aspect, mask.extent.height, box.top, size.height);
  } else {
    Lengthen(static_cast<double>(size.height) * aspect, mask.extent.width, box.left, size.width);
  }
  return box;
}

}  // namespace tessera::server
