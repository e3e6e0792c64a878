#include <spng.h>

#include <memory>

#include <unicode/unistr.h>

#include "common/media/codecs.h"
#include "common/media/exif.h"

namespace tessera::media {
namespace {

using PngContext = std::unique_ptr<spng_ctx, void (*)(spng_ctx*)>;

// Text and colour profiles are compressed, and so can be bombs too.
constexpr size_t kMaxPngMetadataBytes = size_t{32} << 20;

absl::Status PngReadError(int error) {
  if (error == SPNG_IO_EOF || error == SPNG_EOF) return TruncatedError("PNG");
  return CorruptError("PNG", spng_strerror(error));
}

}  // namespace

absl::StatusOr<StoredImage> ReadPng(const std::string& file, int64_t max_pixels) {
  const PngContext context(spng_ctx_new(0), spng_ctx_free);
  spng_ihdr header = {};
  int error = spng_set_chunk_limits(context.get(), kMaxPngMetadataBytes, kMaxPngMetadataBytes);
  if (error == 0) error = spng_set_png_buffer(context.get(), file.data(), file.size());
  if (error == 0) error = spng_get_ihdr(context.get(), &header);
  if (error != 0) return PngReadError(error);
  StoredImage image = {.extent = {header.height, header.width}, .channels = 4};
  if (absl::Status size = CheckStoredSize(image.extent, max_pixels); !size.ok()) return size;

  image.pixels.resize(image.extent.pixels() * image.channels);
  error = spng_decode_image(context.get(), image.pixels.data(), image.pixels.size(), SPNG_FMT_RGBA8,
                            SPNG_DECODE_TRNS);
  if (error == 0) error = spng_decode_chunks(context.get());  // eXIf may follow the pixels.
  if (error != 0) return PngReadError(error);
  if (spng_exif exif = {}; spng_get_exif(context.get(), &exif) == 0) {
    image.orientation = ExifOrientation({exif.data, exif.length});
  }
  return image;
}

std::string SettingsOfPng(const std::string& file) {
  const PngContext context(spng_ctx_new(0), spng_ctx_free);
  spng_text text = {};
  uint32_t count = 1;
  if (spng_set_png_buffer(context.get(), file.data(), file.size()) != 0 ||
      spng_get_text(context.get(), &text, &count) != 0) {
    return "";
  }
  if (text.type == SPNG_ITXT) return text.text;
  std::string utf8;
  return icu::UnicodeString(text.text, "ISO-8859-1").toUTF8String(utf8);
}

}  // namespace tessera::media
