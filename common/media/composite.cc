#include "common/media/composite.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/media/blur.h"
#include "common/media/fit.h"

namespace tessera::media {
namespace {

using Rgba = std::array<uint8_t, 4>;

// Rounded to the nearest.
uint32_t DividedBy255(uint32_t value, int fraction_bits = 0) {
  value += 128U << fraction_bits;
  return (value + (value >> 8)) >> (8 + fraction_bits);
}

// What a mask leaves of a pixel, premultiplied.
Rgba Unmasked(const char* rgb, uint8_t mask) {
  Rgba pixel = {0, 0, 0, static_cast<uint8_t>(255 - mask)};
  for (int c = 0; c < 3; ++c) pixel[c] = DividedBy255(static_cast<uint8_t>(rgb[c]) * pixel[3]);
  return pixel;
}

// Only `upper` is premultiplied.
void Composite(const Rgba& upper, Rgba& lower) {
  constexpr int kBits = 7;
  const uint32_t alpha = upper[3];
  if (alpha == 0) return;
  const uint32_t joint_alpha = 255 * alpha + lower[3] * (255 - alpha);
  const uint32_t share = (alpha * 255 * 255 << kBits) / joint_alpha;
  for (int c = 0; c < 3; ++c) {
    const uint32_t straight = std::min(255U, 255U * upper[c] / alpha);
    lower[c] = DividedBy255(straight * share + lower[c] * ((255U << kBits) - share), kBits);
  }
  lower[3] = DividedBy255(joint_alpha);
}

}  // namespace

void LayOver(const Raster& patch, Box box, const std::string& mask, Raster& image) {
  const Raster scaled = Fit(patch, box.extent, Fitting::kCrop);
  const char* painted = scaled.pixels.data();
  for (int64_t y = box.top; y < box.top + box.extent.height; ++y) {
    const int64_t first = y * image.extent.width + box.left;
    for (int64_t i = first; i < first + box.extent.width; ++i, painted += 3) {
      if (mask[i] == 0) continue;
      char* const original = &image.pixels[3 * i];
      Rgba pixel = Unmasked(painted, 0);
      Composite(Unmasked(original, mask[i]), pixel);
      std::copy_n(pixel.begin(), 3, original);
    }
  }
}

Raster FillMasked(const Raster& image, const Raster& mask) {
  // The deviation of each blur, and how often it is laid on. The widest reaches furthest in.
  static constexpr std::pair<float, int> kLayers[] = {{256, 1}, {64, 1}, {16, 2},
                                                      {4, 4},   {2, 2},  {0, 1}};
  const int64_t pixels = image.extent.pixels();
  Raster around = {image.extent, 4, std::string(4 * pixels, '\0')};
  for (int64_t i = 0; i < pixels; ++i)
    std::ranges::copy(Unmasked(&image.pixels[3 * i], mask.pixels[i]), &around.pixels[4 * i]);

  std::vector<Rgba> canvas(pixels);
  for (const auto& [deviation, coats] : kLayers) {
    const Raster blurred = GaussianBlur(around, deviation);
    for (int64_t i = 0; i < pixels; ++i) {
      // The last layer covers these.
      if (mask.pixels[i] == 0 && deviation > 0) continue;
      Rgba upper;
      std::copy_n(&blurred.pixels[4 * i], 4, upper.begin());
      for (int coat = 0; coat < coats; ++coat) Composite(upper, canvas[i]);
    }
  }
  Raster filled = {image.extent, 3, std::string(3 * pixels, '\0')};
  for (int64_t i = 0; i < pixels; ++i) std::copy_n(canvas[i].begin(), 3, &filled.pixels[3 * i]);
  return filled;
}

}  // namespace tessera::media
