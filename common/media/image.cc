#include "common/media/image.h"

#include <algorithm>
#include <array>
#include <string_view>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "common/media/codecs.h"
#include "common/media/mask.h"

namespace tessera::media {
namespace {

// Enough for a phone's panorama. Resize needs memory for one image's height by the other's width.
constexpr int64_t kMaxStoredSide = 16384;

bool HasAt(const std::string& file, size_t offset, std::string_view signature) {
  return offset <= file.size() && std::string_view(file).substr(offset).starts_with(signature);
}

absl::Status UnknownFormatError(const std::string& file) {
  struct Signature {
    size_t offset;
    std::string_view bytes;
    const char* format;
  };
  static constexpr Signature kOthers[] = {
      {4, "ftypavi", "AVIF"},    {4, "ftyphe", "HEIC"},      {4, "ftypmif1", "HEIC or AVIF"},
      {0, "GIF8", "GIF"},        {0, "BM", "BMP"},           {0, "II*", "TIFF"},
      {0, {"MM\0*", 4}, "TIFF"}, {0, "\xFF\x0A", "JPEG XL"}, {4, "JXL ", "JPEG XL"},
      {0, "8BPS", "Photoshop"},  {0, "%PDF", "PDF"}};
  if (file.empty()) return absl::InvalidArgumentError("the file is empty");
  for (const Signature& other : kOthers) {
    if (HasAt(file, other.offset, other.bytes)) {
      return absl::InvalidArgumentError(
          absl::StrCat(other.format, " files are not read; save the image as PNG, JPEG or WebP"));
    }
  }
  return absl::InvalidArgumentError("the file is not a PNG, JPEG or WebP image");
}

absl::StatusOr<StoredImage> ReadAnyFormat(const std::string& file, int64_t max_pixels) {
  if (HasAt(file, 0, "\x89PNG")) return ReadPng(file, max_pixels);
  if (HasAt(file, 0, "\xFF\xD8")) return ReadJpeg(file, max_pixels);
  if (HasAt(file, 0, "RIFF") && HasAt(file, 8, "WEBP")) return ReadWebp(file, max_pixels);
  return UnknownFormatError(file);
}

// Where the upright image lies among the stored pixels.
struct UprightView {
  Extent extent;
  int64_t first = 0;
  int64_t down = 0;
  int64_t right = 0;
};

UprightView ViewUpright(Extent stored, int orientation) {
  const int corner = (orientation - 1) % 4;  // To start from, clockwise from the top left...
  const bool transposed = orientation > 4;   // ...or anticlockwise.
  const bool from_right = corner == 2 || corner == (transposed ? 3 : 1);
  const bool from_bottom = corner == 2 || corner == (transposed ? 1 : 3);
  const int64_t first =
      (from_right ? stored.width - 1 : 0) + (from_bottom ? stored.pixels() - stored.width : 0);
  const int64_t next_column = from_right ? -1 : 1;
  const int64_t next_row = from_bottom ? -stored.width : stored.width;
  if (transposed) return {stored.Transposed(), first, next_column, next_row};
  return {stored, first, next_row, next_column};
}

// ITU-R BT.601, with Pillow's 16 bits of fraction.
int Luma(const std::array<int, 3>& rgb) {
  return (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + (1 << 15)) >> 16;
}

std::array<int, 3> Over(int background, const uint8_t* pixel, int alpha) {
  std::array<int, 3> rgb = {pixel[0], pixel[1], pixel[2]};
  if (alpha == 255) return rgb;
  for (int& sample : rgb) sample = (sample * alpha + background * (255 - alpha) + 127) / 255;
  return rgb;
}

// `convert` takes a pixel's RGB and its alpha, and returns an array of the raster's channels.
template <typename Convert>
Raster Upright(const StoredImage& stored, Convert convert) {
  constexpr int kChannels = std::tuple_size_v<decltype(convert(nullptr, 0))>;
  const UprightView view = ViewUpright(stored.extent, stored.orientation);
  Raster raster = {view.extent, kChannels, std::string(view.extent.pixels() * kChannels, '\0')};
  const auto* samples = reinterpret_cast<const uint8_t*>(stored.pixels.data());
  const int stride = stored.channels;
  char* out = raster.pixels.data();
  for (int64_t y = 0; y < view.extent.height; ++y) {
    for (int64_t x = 0; x < view.extent.width; ++x) {
      const uint8_t* pixel = samples + (view.first + y * view.down + x * view.right) * stride;
      for (const int sample : convert(pixel, stride == 4 ? pixel[3] : 255))
        *out++ = static_cast<char>(sample);
    }
  }
  return raster;
}

Raster TransparencyOf(const StoredImage& stored) {
  return Upright(stored, [](const uint8_t*, int alpha) { return std::array{255 - alpha}; });
}

}  // namespace

absl::Status CheckStoredSize(Extent extent, int64_t max_pixels) {
  const auto refuse = [&](const char* what, int64_t limit) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%dx%d is too many %s: the limit is %d; scale the image down", extent.width,
                        extent.height, what, limit));
  };
  if (extent.pixels() > max_pixels) return refuse("pixels", max_pixels);
  if (std::max(extent.width, extent.height) > kMaxStoredSide) {
    return refuse("pixels on a side", kMaxStoredSide);
  }
  return absl::OkStatus();
}

absl::Status TruncatedError(const std::string& format) {
  return absl::InvalidArgumentError(absl::StrCat("the ", format, " file is truncated"));
}

absl::Status CorruptError(const std::string& format, const std::string& reason) {
  return absl::InvalidArgumentError(
      absl::StrCat("the ", format, " file is corrupt or of an unusual kind: ", reason));
}

absl::StatusOr<Raster> DecodeRgb(const std::string& file, int64_t max_pixels) {
  const absl::StatusOr<StoredImage> stored = ReadAnyFormat(file, max_pixels);
  if (!stored.ok()) return stored.status();
  return Upright(*stored, [](const uint8_t* pixel, int alpha) { return Over(255, pixel, alpha); });
}

absl::StatusOr<Raster> DecodeMask(const std::string& file, int64_t max_pixels) {
  const absl::StatusOr<StoredImage> stored = ReadAnyFormat(file, max_pixels);
  const absl::StatusOr<MaskRegion> region = stored.ok() ? RegionOfMask(*stored) : stored.status();
  if (!region.ok()) return region.status();
  if (*region == MaskRegion::kTransparent) return TransparencyOf(*stored);
  return Upright(*stored, [](const uint8_t* pixel, int alpha) {
    return std::array{Luma(Over(0, pixel, alpha))};
  });
}

absl::StatusOr<Raster> DecodeTransparency(const std::string& file, int64_t max_pixels) {
  const absl::StatusOr<StoredImage> stored = ReadAnyFormat(file, max_pixels);
  if (!stored.ok()) return stored.status();
  return TransparencyOf(*stored);
}

absl::StatusOr<std::string> Encode(const uint8_t* rgb, Extent extent, const Encoding& encoding) {
  if (encoding.format == Format::kJpeg) return WriteJpeg(rgb, extent, encoding);
  if (encoding.format == Format::kWebp) return WriteWebp(rgb, extent, encoding);
  return WritePng(rgb, extent, encoding.settings);
}

}  // namespace tessera::media
