#include "server/requests/references.h"

#include <algorithm>
#include <cmath>

#include "server/requests/checks.h"

namespace tessera::server {
namespace {

constexpr int64_t kLeastSide = 64;
constexpr int64_t kMostAspectRatio = 8;
constexpr int64_t kMostPixels = int64_t{1024} * 1024;

}  // namespace

absl::StatusOr<media::Raster> FitReference(media::Raster image, int64_t multiple) {
  const Extent given = image.extent;
  const auto [shorter, longer] = std::minmax(given.height, given.width);
  const std::string size = absl::StrCat("size ", given.width, "x", given.height);
  if (shorter < kLeastSide)
    return Invalid(size, ": each side must be at least ", kLeastSide, " (scale it up)");
  if (longer > kMostAspectRatio * shorter) {
    return Invalid(size, ": one side must be at most ", kMostAspectRatio,
                   " times the other (crop it to ", kMostAspectRatio * shorter, ")");
  }
  if (given.pixels() > kMostPixels) {
    const double scale = std::sqrt(double{kMostPixels} / static_cast<double>(given.pixels()));
    const auto scaled = [&](int64_t side) {
      return static_cast<int64_t>(static_cast<double>(side) * scale);
    };
    image = media::Resize(image, {scaled(given.height), scaled(given.width)});
  }
  const auto [height, width] = image.extent;
  const Extent spare = {height % multiple, width % multiple};
  return media::Crop(
      image, {spare.height / 2, spare.width / 2, {height - spare.height, width - spare.width}});
}

}  // namespace tessera::server
