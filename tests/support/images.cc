#include "tests/support/images.h"

#include <spng.h>

#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace tessera::testing {
namespace {

struct Image {
  uint32_t width = 0;
  std::vector<uint8_t> rgb;
};

Image Decode(const std::string& png) {
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> context(spng_ctx_new(0), spng_ctx_free);
  spng_set_png_buffer(context.get(), png.data(), png.size());
  spng_ihdr header = {};
  EXPECT_EQ(spng_get_ihdr(context.get(), &header), 0);
  Image image = {header.width, std::vector<uint8_t>(size_t{3} * header.width * header.height)};
  EXPECT_EQ(spng_decode_image(context.get(), image.rgb.data(), image.rgb.size(), SPNG_FMT_RGB8, 0),
            0);
  return image;
}

}  // namespace

double Psnr(const std::string& png, const std::string& other_png) {
  const Image a = Decode(png);
  const Image b = Decode(other_png);
  if (a.rgb.empty() || a.width != b.width || a.rgb.size() != b.rgb.size()) return 0;
  double squares = 0;
  for (size_t i = 0; i < a.rgb.size(); ++i) squares += std::pow(a.rgb[i] - b.rgb[i], 2);
  return 10 * std::log10(255.0 * 255.0 * static_cast<double>(a.rgb.size()) / squares);
}

std::string GoldenImage(const std::string& name) { return ReadFile(kTestData / (name + ".png")); }

}  // namespace tessera::testing
