#include <spng.h>

#include <array>
#include <cstdlib>
#include <functional>
#include <memory>

#include <gmock/gmock.h>

#include "common/media/image.h"

namespace tessera::media {
namespace {

using Rgba = std::array<uint8_t, 4>;
using Paint = std::function<Rgba(int x, int y)>;
using Shape = bool (*)(int x, int y);

constexpr int kMaskSide = 32;

bool InMiddle(int x, int y) { return x >= 8 && x < 24 && y >= 8 && y < 20; }
bool AtTop(int /*x*/, int y) { return y < 8; }

Paint Flat(Rgba colour) {
  return [colour](int, int) { return colour; };
}

Rgba PalePhoto(int x, int y) {
  return {static_cast<uint8_t>(140 + 3 * x), static_cast<uint8_t>(140 + 3 * y), 250, 255};
}

Paint Photo(uint8_t alpha) {
  return [alpha](int x, int y) {
    return Rgba{static_cast<uint8_t>(8 * x), static_cast<uint8_t>(8 * y), 200, alpha};
  };
}

absl::StatusOr<Raster> MaskOf(Shape shape, const Paint& inside, const Paint& outside) {
  std::vector<Rgba> pixels;
  for (int y = 0; y < kMaskSide; ++y) {
    for (int x = 0; x < kMaskSide; ++x) pixels.push_back((shape(x, y) ? inside : outside)(x, y));
  }
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> png(spng_ctx_new(SPNG_CTX_ENCODER),
                                                           spng_ctx_free);
  spng_set_option(png.get(), SPNG_ENCODE_TO_BUFFER, 1);
  spng_ihdr header = {kMaskSide, kMaskSide, 8, SPNG_COLOR_TYPE_TRUECOLOR_ALPHA};
  spng_set_ihdr(png.get(), &header);
  spng_encode_image(png.get(), pixels.data(), 4 * pixels.size(), SPNG_FMT_PNG,
                    SPNG_ENCODE_FINALIZE);
  size_t size = 0;
  int error = 0;
  const std::unique_ptr<void, void (*)(void*)> file(spng_get_png_buffer(png.get(), &size, &error),
                                                    std::free);
  return DecodeMask({static_cast<const char*>(file.get()), size}, std::ssize(pixels));
}

const Paint kWhitePaint = Flat({255, 255, 255, 255});
const Paint kBlackPaint = Flat({0, 0, 0, 255});
const Paint kClearPaint = Flat({0, 0, 0, 0});

TEST(Masks, TheRegionIsFoundAsEditorsMarkIt) {
  for (const Shape shape : {InMiddle, AtTop}) {
    const std::string region = MaskOf(shape, kWhitePaint, kBlackPaint).value().pixels;
    EXPECT_EQ(region[8], shape(8, 0) ? '\xFF' : '\0');
    EXPECT_EQ(MaskOf(shape, kWhitePaint, kClearPaint).value().pixels, region);
    EXPECT_EQ(MaskOf(shape, kWhitePaint, Flat({255, 255, 255, 0})).value().pixels, region);
    EXPECT_EQ(MaskOf(shape, Photo(0), Photo(255)).value().pixels, region);
    EXPECT_EQ(MaskOf(shape, kClearPaint, Photo(255)).value().pixels, region);
    EXPECT_EQ(MaskOf(shape, kClearPaint, PalePhoto).value().pixels, region);
  }
  EXPECT_EQ(MaskOf(InMiddle, kClearPaint, kBlackPaint).value().pixels,
            MaskOf(InMiddle, kWhitePaint, kBlackPaint).value().pixels);
}

TEST(Masks, OneThatCanBeReadBothWaysIsRefused) {
  const Paint stripes = [](int x, int y) { return (x < 4 ? kWhitePaint : kBlackPaint)(x, y); };
  for (const absl::StatusOr<Raster>& mask :
       {MaskOf(InMiddle, kClearPaint, kWhitePaint), MaskOf(InMiddle, kBlackPaint, kClearPaint),
        MaskOf(InMiddle, Flat({255, 0, 0, 255}), kClearPaint),
        MaskOf(InMiddle, kClearPaint, stripes), MaskOf(AtTop, kClearPaint, kWhitePaint),
        MaskOf(AtTop, kClearPaint, Flat({128, 128, 128, 255}))}) {
    EXPECT_THAT(std::string(mask.status().message()), ::testing::HasSubstr("partly transparent"));
  }
}

}  // namespace
}  // namespace tessera::media
