#include "worker/training/data/aspect_buckets.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tessera::training {
namespace {

constexpr int64_t kListedSide = 1024;
constexpr Extent kWideBuckets[] = {{896, 1152}, {832, 1216}, {768, 1344}, {576, 1080}, {640, 1536}};

double RatioOf(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

}  // namespace

std::vector<Extent> DefaultBuckets(int64_t side, int64_t multiple) {
  const auto scaled = [&](int64_t listed) {
    return multiple * std::max(1L, std::lround(RatioOf(listed * side, kListedSide * multiple)));
  };
  std::vector<Extent> buckets = {{side, side}};
  for (const auto [height, width] : kWideBuckets) {
    buckets.push_back({scaled(height), scaled(width)});
    buckets.push_back(buckets.back().Transposed());
  }
  return buckets;
}

int NearestBucket(const std::vector<Extent>& buckets, Extent image) {
  const auto distance = [&](Extent bucket) {
    const double aspect = RatioOf(bucket.width * image.height, bucket.height * image.width);
    return std::pair(std::abs(std::log(aspect)),
                     std::abs(std::log(RatioOf(bucket.pixels(), image.pixels()))));
  };
  return static_cast<int>(std::ranges::min_element(buckets, {}, distance) - buckets.begin());
}

media::Raster FitToBucket(const media::Raster& image, Extent bucket) {
  const auto [height, width] = image.extent;
  const Extent kept = {
      std::clamp(std::lround(RatioOf(width * bucket.height, bucket.width)), 1L, height),
      std::clamp(std::lround(RatioOf(height * bucket.width, bucket.height)), 1L, width)};
  const int64_t corner = (height - kept.height) / 2 * width + (width - kept.width) / 2;
  media::Raster middle = {.extent = kept, .channels = image.channels};
  for (int64_t row = 0; row < kept.height; ++row) {
    middle.pixels.append(image.pixels, (corner + row * width) * image.channels,
                         kept.width * image.channels);
  }
  return media::Resize(middle, bucket);
}

}  // namespace tessera::training
