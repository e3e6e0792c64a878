// Lanczos resampling, one axis at a time. To give Pillow's bytes it has Pillow's roundings: weights
// with 22 bits of fraction, and 8 bits between the two passes.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "common/media/image.h"

namespace tessera::media {
namespace {

constexpr double kLobes = 3;
constexpr int kFractionBits = 22;

double Sinc(double x) {
  const double angle = x * std::numbers::pi;
  return x == 0 ? 1 : std::sin(angle) / angle;
}

double Lanczos(double x) { return x >= -kLobes && x < kLobes ? Sinc(x) * Sinc(x / kLobes) : 0; }

// The run of old samples that make a new one.
struct Taps {
  int64_t first = 0;
  std::vector<int32_t> weights;
};

Taps TapsOf(int64_t index, int64_t old_length, int64_t new_length) {
  const double scale = static_cast<double>(old_length) / static_cast<double>(new_length);
  const double stretch = std::max(scale, 1.0);
  const double centre = (static_cast<double>(index) + 0.5) * scale;
  const auto edge = [&](double lobes) {
    const double position = std::floor(centre + lobes * stretch + 0.5);
    return std::clamp<int64_t>(static_cast<int64_t>(position), 0, old_length);
  };
  Taps taps = {.first = edge(-kLobes)};
  std::vector<double> weights;
  for (int64_t i = taps.first, end = edge(kLobes); i < end; ++i) {
    weights.push_back(Lanczos((static_cast<double>(i) - centre + 0.5) * (1 / stretch)));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const double weight : weights) {
    taps.weights.push_back(
        static_cast<int32_t>(std::lround(weight / total * (1 << kFractionBits))));
  }
  return taps;
}

// Takes `samples` as [outer, old_length, inner] and gives [outer, new_length, inner].
std::string Resample(const std::string& samples, int64_t outer, int64_t old_length,
                     int64_t new_length, int64_t inner) {
  std::vector<Taps> all_taps(new_length);
  for (int64_t i = 0; i < new_length; ++i) all_taps[i] = TapsOf(i, old_length, new_length);
  std::string result(outer * new_length * inner, '\0');
  char* out = result.data();
  for (int64_t block = 0; block < outer; ++block) {
    const auto* in = reinterpret_cast<const uint8_t*>(samples.data()) + block * old_length * inner;
    for (const Taps& taps : all_taps) {
      for (int64_t i = 0; i < inner; ++i) {
        int32_t sum = 1 << (kFractionBits - 1);
        int64_t position = taps.first * inner + i;
        for (const int32_t weight : taps.weights) {
          sum += weight * in[position];
          position += inner;
        }
        *out++ = static_cast<char>(std::clamp(sum >> kFractionBits, 0, 255));
      }
    }
  }
  return result;
}

Raster WithWidth(const Raster& raster, int64_t width) {
  const Extent old = raster.extent;
  return {{old.height, width},
          raster.channels,
          Resample(raster.pixels, old.height, old.width, width, raster.channels)};
}

Raster WithHeight(const Raster& raster, int64_t height) {
  const Extent old = raster.extent;
  return {{height, old.width},
          raster.channels,
          Resample(raster.pixels, 1, old.height, height, old.width * raster.channels)};
}

}  // namespace

Raster Resize(const Raster& raster, Extent extent) {
  const Extent old = raster.extent;
  if (old == extent) return raster;
  if (old.width == extent.width) return WithHeight(raster, extent.height);
  if (old.height == extent.height) return WithWidth(raster, extent.width);
  // The order shows in the rounding. This is Pillow 13's; earlier ones start with the width.
  const int64_t rows_lost = old.height - extent.height;
  if (rows_lost > 0 && rows_lost > 2 * (old.width - extent.width)) {
    return WithWidth(WithHeight(raster, extent.height), extent.width);
  }
  return WithHeight(WithWidth(raster, extent.width), extent.height);
}

}  // namespace tessera::media
