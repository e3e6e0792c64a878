// Resampling, one axis at a time. To give Pillow's bytes it has Pillow's roundings: weights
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

// Keys' cubic, with a = -0.5.
double Bicubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// The run of old samples that make a new one.
struct Taps {
  int64_t first = 0;
  std::vector<int32_t> weights;
};

Taps TapsOf(int64_t index, int64_t old_length, int64_t new_length, Filter filter) {
  const auto kernel = filter == Filter::kLanczos ? Lanczos : Bicubic;
  const double reach = filter == Filter::kLanczos ? kLobes : 2;
  const double scale = static_cast<double>(old_length) / static_cast<double>(new_length);
  const double stretch = std::max(scale, 1.0);
  const double centre = (static_cast<double>(index) + 0.5) * scale;
  const auto edge = [&](double lobes) {
    const double position = std::floor(centre + lobes * stretch + 0.5);
    return std::clamp<int64_t>(static_cast<int64_t>(position), 0, old_length);
  };
  Taps taps = {.first = edge(-reach)};
  std::vector<double> weights;
  for (int64_t i = taps.first, end = edge(reach); i < end; ++i) {
    weights.push_back(kernel((static_cast<double>(i) - centre + 0.5) * (1 / stretch)));
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const double weight : weights) {
    taps.weights.push_back(
        static_cast<int32_t>(std::lround(weight / total * (1 << kFractionBits))));
  }
  return taps;
}

// How some of an axis's new samples come from the `old_count` old ones that start at `old_first`.
struct AxisScaling {
  AxisScaling(int64_t old_length, int64_t new_length, int64_t first, int64_t count, Filter filter)
      : old_first(first), old_count(count) {
    if (old_length == new_length) return;
    for (int64_t i = first; i < first + count; ++i)
      taps.push_back(TapsOf(i, old_length, new_length, filter));
    old_first = taps.front().first;
    old_count = taps.back().first + std::ssize(taps.back().weights) - old_first;
  }

  int64_t old_first;
  int64_t old_count;
  std::vector<Taps> taps;  // Empty if the axis keeps its length.
};

// Takes `samples` as [outer, axis.old_count, inner] and gives [outer, axis.taps.size(), inner].
std::string Resample(const std::string& samples, int64_t outer, const AxisScaling& axis,
                     int64_t inner) {
  std::string result(outer * axis.taps.size() * inner, '\0');
  char* out = result.data();
  for (int64_t block = 0; block < outer; ++block) {
    const auto* in =
        reinterpret_cast<const uint8_t*>(samples.data()) + block * axis.old_count * inner;
    for (const Taps& taps : axis.taps) {
      const int32_t* const weights = taps.weights.data();
      const int32_t* const end = weights + taps.weights.size();
      for (int64_t i = 0; i < inner; ++i) {
        int32_t sum = 1 << (kFractionBits - 1);
        int64_t position = (taps.first - axis.old_first) * inner + i;
        for (const int32_t* weight = weights; weight < end; ++weight, position += inner)
          sum += *weight * in[position];
        *out++ = static_cast<char>(std::clamp(sum >> kFractionBits, 0, 255));
      }
    }
  }
  return result;
}

Raster WithWidth(const Raster& raster, const AxisScaling& columns) {
  return {{raster.extent.height, std::ssize(columns.taps)},
          raster.channels,
          Resample(raster.pixels, raster.extent.height, columns, raster.channels)};
}

Raster WithHeight(const Raster& raster, const AxisScaling& rows) {
  return {{std::ssize(rows.taps), raster.extent.width},
          raster.channels,
          Resample(raster.pixels, 1, rows, raster.extent.width * raster.channels)};
}

}  // namespace

Raster Resize(const Raster& raster, Extent extent, Filter filter) {
  return ResizePart(raster, extent, {.extent = extent}, filter);
}

Raster ResizePart(const Raster& raster, Extent extent, Box part, Filter filter) {
  const Extent old = raster.extent;
  if (old == extent) return Crop(raster, part);
  const AxisScaling rows(old.height, extent.height, part.top, part.extent.height, filter);
  const AxisScaling columns(old.width, extent.width, part.left, part.extent.width, filter);
  const Box needed = {rows.old_first, columns.old_first, {rows.old_count, columns.old_count}};
  const Raster cropped = needed.extent == old ? Raster() : Crop(raster, needed);
  const Raster& source = needed.extent == old ? raster : cropped;
  if (columns.taps.empty()) return WithHeight(source, rows);
  if (rows.taps.empty()) return WithWidth(source, columns);
  // The order shows in the rounding. This is Pillow 13's; earlier ones start with the width.
  const int64_t rows_lost = old.height - extent.height;
  if (rows_lost > 0 && rows_lost > 2 * (old.width - extent.width))
    return WithWidth(WithHeight(source, rows), columns);
  return WithHeight(WithWidth(source, columns), rows);
}

Raster Crop(const Raster& raster, Box box) {
  Raster crop = {box.extent, raster.channels};
  crop.pixels.reserve(box.extent.pixels() * raster.channels);
  for (int64_t row = box.top; row < box.top + box.extent.height; ++row) {
    crop.pixels.append(raster.pixels, (row * raster.extent.width + box.left) * raster.channels,
                       box.extent.width * raster.channels);
  }
  return crop;
}

}  // namespace tessera::media
