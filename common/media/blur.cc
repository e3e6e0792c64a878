// Three box blurs along each axis, whose outermost samples have a fractional weight: Gwosdek et
// al., "Theoretical Foundations of Gaussian Convolution by Extended Box Filtering". To give
// Pillow's bytes it has Pillow's roundings: a radius in fp32, weights with 24 bits of fraction, and
// 8 bits between the passes.
#include "common/media/blur.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

namespace tessera::media {
namespace {

constexpr int kBlurPasses = 3;
constexpr int kBlurBits = 24;
constexpr uint32_t kBlurUnit = 1U << kBlurBits;

struct ExtendedBox {
  int64_t radius = 0;
  uint32_t weight = 0;        // Of each sample within the radius...
  uint32_t outer_weight = 0;  // ...and of the next one on either side.
};

ExtendedBox ExtendedBoxOf(float deviation) {
  const float variance = deviation * deviation / kBlurPasses;
  const auto length = static_cast<float>(std::sqrt(12.0 * variance + 1));
  const float whole = std::floor((length - 1) / 2);
  const float radius = whole + (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) /
                                   (6 * (variance - (whole + 1) * (whole + 1)));
  const auto inner = static_cast<uint32_t>(radius);
  const auto weight = static_cast<uint32_t>(static_cast<float>(kBlurUnit) / (2 * radius + 1));
  return {inner, weight, (kBlurUnit - (2 * inner + 1) * weight) / 2};
}

// Along the middle axis of [outer, length, inner]. The first and last samples go on for ever.
void BlurAxis(const ExtendedBox& box, int64_t outer, int64_t length, int64_t inner,
              const std::string& samples, std::string& blurred) {
  std::vector<uint32_t> window(inner);
  uint32_t* const sums = window.data();
  auto* out = reinterpret_cast<uint8_t*>(blurred.data());
  for (int64_t block = 0; block < outer; ++block) {
    const auto* in = reinterpret_cast<const uint8_t*>(samples.data()) + block * length * inner;
    const auto at = [&](int64_t place) {
      return in + std::clamp<int64_t>(place, 0, length - 1) * inner;
    };
    // The box about the place before the first.
    const int64_t inside = std::min(box.radius, length);
    for (int64_t i = 0; i < inner; ++i)
      sums[i] = in[i] * (box.radius + 1) + at(length)[i] * (box.radius - inside);
    for (const uint8_t* line = in; line < in + inside * inner; line += inner) {
      for (int64_t i = 0; i < inner; ++i) sums[i] += line[i];
    }
    for (int64_t place = 0; place < length; ++place) {
      const uint8_t* const leaving = at(place - box.radius - 1);
      const uint8_t* const entering = at(place + box.radius);
      const uint8_t* const next = at(place + box.radius + 1);
      for (int64_t i = 0; i < inner; ++i) {
        sums[i] += entering[i] - leaving[i];
        const uint32_t total = sums[i] * box.weight + (leaving[i] + next[i]) * box.outer_weight;
        *out++ = (total + kBlurUnit / 2) >> kBlurBits;
      }
    }
  }
}

}  // namespace

Raster GaussianBlur(Raster raster, float deviation) {
  if (deviation == 0) return raster;
  const ExtendedBox box = ExtendedBoxOf(deviation);
  const auto [height, width] = raster.extent;
  std::string spare(raster.pixels.size(), '\0');
  for (int pass = 0; pass < kBlurPasses; ++pass, raster.pixels.swap(spare))
    BlurAxis(box, height, width, raster.channels, raster.pixels, spare);
  for (int pass = 0; pass < kBlurPasses; ++pass, raster.pixels.swap(spare))
    BlurAxis(box, 1, height, width * raster.channels, raster.pixels, spare);
  return raster;
}

int64_t ReachOfBlur(float deviation) { return kBlurPasses * (ExtendedBoxOf(deviation).radius + 1); }

}  // namespace tessera::media
