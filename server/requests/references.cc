#include "server/requests/references.h"

#include <algorithm>
#include <cmath>

#include "server/requests/checks.h"

namespace tessera::server {
namespace {

constexpr int64_t kLeastSide = 64;
constexpr int64_t kMostAspectRatio = 8;
constexpr int64_t kMostPixels = int64_t{1024} * 1024;

media::Raster CropAboutCentre(const media::Raster& image, Extent size) {
  const int64_t top = (image.extent.height - size.height) / 2;
  const int64_t left = (image.extent.width - size.width) / 2;
  media::Raster crop = {size, image.channels};
  crop.pixels.reserve(size.pixels() * image.channels);
  for (int64_t row = top; row < top + size.height; ++row) {
    crop.pixels.append(image.pixels, (row * image.extent.width + left) * image.channels,
                       size.width * image.channels);
  }
  return crop;
}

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
  return CropAboutCentre(image, {height - height % multiple, width - width % multiple});
}

}  // namespace tessera::server
