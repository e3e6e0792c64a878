#include "common/media/image.h"

#include <random>

#include <absl/strings/escaping.h>
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "common/media/animation.h"
#include "common/media/exif.h"
#include "tests/support/files.h"

namespace tessera::media {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr int64_t kEnoughPixels = 1 << 16;

// Made by tools/fixtures/make_image_fixtures.py.
std::string ImageFixture(const std::string& name) {
  return testing::ReadFile(testing::kTestData / "images" / name);
}

nlohmann::json PillowsResults(const std::string& name) {
  return nlohmann::json::parse(ImageFixture(name));
}

Raster RasterOf(const nlohmann::json& described) {
  const Extent extent = {described["height"], described["width"]};
  const std::string pixels = absl::HexStringToBytes(described["pixels"].get<std::string>());
  return {extent, static_cast<int>(std::ssize(pixels) / extent.pixels()), pixels};
}

void ExpectSameRaster(const Raster& actual, const Raster& expected) {
  EXPECT_EQ(actual.extent, expected.extent);
  EXPECT_EQ(actual.channels, expected.channels);
  EXPECT_EQ(absl::BytesToHexString(actual.pixels), absl::BytesToHexString(expected.pixels));
}

std::string DecodingErrorOf(const std::string& file, int64_t max_pixels = kEnoughPixels) {
  const absl::Status status = DecodeRgb(file, max_pixels).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  return std::string(status.message());
}

Raster Ramps() {
  Raster raster = {.extent = {24, 40}, .channels = 3};
  for (int y = 0; y < raster.extent.height; ++y) {
    for (int x = 0; x < raster.extent.width; ++x) {
      for (const int sample : {5 * x, 4 * y, 250 - x}) raster.pixels += static_cast<char>(sample);
    }
  }
  return raster;
}

std::string EncodedRamps(const Encoding& encoding) {
  const Raster raster = Ramps();
  return Encode(reinterpret_cast<const uint8_t*>(raster.pixels.data()), raster.extent, encoding)
      .value();
}

TEST(Images, DecodesAsPillowDoes) {
  for (const nlohmann::json& expected : PillowsResults("decoded.json")) {
    SCOPED_TRACE(expected["file"]);
    const std::string file = ImageFixture(expected["file"]);
    ExpectSameRaster(DecodeRgb(file, kEnoughPixels).value(), RasterOf(expected["rgb"]));
    const Raster clear = DecodeTransparency(file, kEnoughPixels).value();
    if (std::ranges::all_of(clear.pixels, [](uint8_t grey) { return grey < 128; }))
      ExpectSameRaster(DecodeMask(file, kEnoughPixels).value(), RasterOf(expected["mask"]));
  }
}

TEST(Images, ResizesAsPillowDoes) {
  for (const nlohmann::json& pair : PillowsResults("resized.json")) {
    const Raster expected = RasterOf(pair["to"]);
    ExpectSameRaster(Resize(RasterOf(pair["from"]), expected.extent), expected);
    ExpectSameRaster(Resize(expected, expected.extent), expected);
  }
}

TEST(Images, NamesTheFormatsThatItDoesNotRead) {
  const std::string box_size("\0\0\0\x18", 4);
  EXPECT_THAT(DecodingErrorOf(box_size + "ftypheic"), HasSubstr("HEIC files are not read"));
  EXPECT_THAT(DecodingErrorOf(box_size + "ftypavif"), HasSubstr("AVIF files are not read"));
  EXPECT_THAT(DecodingErrorOf("GIF89a"), HasSubstr("GIF files are not read"));
  EXPECT_EQ(DecodingErrorOf("<html>"), "the file is not a PNG, JPEG or WebP image");
  EXPECT_EQ(DecodingErrorOf(""), "the file is empty");
}

TEST(Images, RefusesTooManyPixels) {
  for (const char* name : {"palette.png", "grey.jpg", "lossless.webp"}) {
    EXPECT_TRUE(DecodeRgb(ImageFixture(name), 35).ok());
    EXPECT_THAT(DecodingErrorOf(ImageFixture(name), 34),
                HasSubstr("7x5 is too many pixels: the limit is 34"));
  }
}

TEST(Images, RefusesABombFromItsHeader) {
  std::string file = ImageFixture("progressive.jpg");
  const size_t size_offset = file.find("\xFF\xC2") + 5;
  file.replace(size_offset, 4, "\xEA\x60\xEA\x60");
  EXPECT_THAT(DecodingErrorOf(file), HasSubstr("60000x60000 is too many pixels"));
  file.replace(size_offset, 2, "\0\1", 2);
  EXPECT_THAT(DecodingErrorOf(file), HasSubstr("60000x1 is too many pixels on a side"));
}

TEST(Images, BoundsTheScansOfAJpeg) {
  std::string file = ImageFixture("progressive.jpg");
  const size_t start = file.find("\xFF\xDA");
  const size_t end = file.find("\xFF\xC4", start);
  std::string scan = file.substr(start, end - start);
  scan[13] = 0;  // At full precision, a scan may be repeated.
  for (int i = 0; i < 100; ++i) file.insert(start, scan);
  EXPECT_THAT(DecodingErrorOf(file), HasSubstr("more than 64 scans"));
}

TEST(Images, SaysThatAFileIsTruncatedWhereverItIsCut) {
  for (const char* name : {"rgba-turned.png", "orientation-6.jpg", "progressive.jpg",
                           "rgba-turned.webp", "lossless.webp"}) {
    const std::string file = ImageFixture(name);
    // A PNG's last four bytes are the checksum of an empty chunk.
    for (size_t size = 12; size < file.size() - 4; ++size) {
      ASSERT_THAT(DecodingErrorOf(file.substr(0, size)), HasSubstr("truncated")) << name << size;
    }
  }
}

TEST(Images, ADamagedFileGivesAnImageOrAnError) {
  std::mt19937 random;
  for (const nlohmann::json& fixture : PillowsResults("decoded.json")) {
    const std::string sound = ImageFixture(fixture["file"]);
    for (int trial = 0; trial < 300; ++trial) {
      std::string file = sound;
      for (int i = 0; i <= trial % 3; ++i)
        file[random() % file.size()] = static_cast<char>(random());
      const absl::StatusOr<Raster> raster = DecodeRgb(file, kEnoughPixels);
      ASSERT_TRUE(raster.ok() ? std::ssize(raster->pixels) == 3 * raster->extent.pixels()
                              : absl::IsInvalidArgument(raster.status()));
    }
  }
}

TEST(Images, EncodesEachFormat) {
  const Raster ramps = Ramps();
  ExpectSameRaster(DecodeRgb(EncodedRamps({}), kEnoughPixels).value(), ramps);
  for (const auto& [format, mark] : {std::pair(Format::kJpeg, "JFIF"), {Format::kWebp, "WEBP"}}) {
    const std::string file = EncodedRamps({format});
    EXPECT_THAT(file, HasSubstr(mark));
    EXPECT_LT(EncodedRamps({format, /*quality=*/10}).size(), file.size());
    const Raster decoded = DecodeRgb(file, kEnoughPixels).value();
    ASSERT_EQ(decoded.extent, ramps.extent);
    for (size_t i = 0; i < ramps.pixels.size(); ++i) {
      ASSERT_NEAR(static_cast<uint8_t>(decoded.pixels[i]), static_cast<uint8_t>(ramps.pixels[i]),
                  10);
    }
  }
}

TEST(Images, APngOfSeveralStripesKeepsEveryPixel) {
  std::mt19937 random(0);
  for (const Extent extent : {Extent{1, 1}, {9, 16'384}, {16'384, 9}, {517, 389}, {1101, 1000}}) {
    // Noise does not compress at all, and one value compresses to nearly nothing.
    for (const unsigned values : {256, 3, 1}) {
      std::string pixels(3 * extent.pixels(), '\0');
      for (char& sample : pixels) sample = static_cast<char>(random() % values);
      const std::string file =
          Encode(reinterpret_cast<const uint8_t*>(pixels.data()), extent, {}).value();
      const absl::StatusOr<Raster> decoded = DecodeRgb(file, extent.pixels());
      ASSERT_TRUE(decoded.ok()) << decoded.status();
      EXPECT_TRUE(decoded->pixels == pixels) << extent.width << "x" << extent.height;
    }
  }
}

TEST(Images, AnAnimationKeepsItsFramesSettings) {
  for (const std::string settings : {"café\nSteps: 3", "猫 🐈"}) {
    const std::string frame = EncodedRamps({.settings = settings});
    EXPECT_THAT(EncodeAnimatedWebp({frame, frame}, 8, 90).value(),
                HasSubstr(ExifWithComment(settings)));
  }
  EXPECT_THAT(EncodeAnimatedWebp({EncodedRamps({})}, 8, 90).value(), Not(HasSubstr("EXIF")));
}

TEST(Images, KeepsTheSettingsInAPng) {
  const std::string nul(1, '\0');
  const std::string international = "iTXtparameters" + std::string(5, '\0');
  EXPECT_THAT(EncodedRamps({}), Not(HasSubstr("parameters")));
  EXPECT_THAT(EncodedRamps({.settings = "café\nSteps: 3"}),
              HasSubstr("tEXtparameters" + nul + "caf\xE9\nSteps: 3"));
  EXPECT_THAT(EncodedRamps({.settings = "猫 🐈"}), HasSubstr(international + "猫 🐈"));
  EXPECT_THAT(EncodedRamps({.settings = "a" + nul + "z"}), HasSubstr(international + "a\uFFFDz"));
}

}  // namespace
}  // namespace tessera::media
