#include <spng.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include <absl/strings/str_cat.h>
#include <unicode/unistr.h>

#include "common/pictures/codecs.h"
#include "common/pictures/exif.h"

namespace tessera::pictures {
namespace {

using PngContext = std::unique_ptr<spng_ctx, void (*)(spng_ctx*)>;

// Text and colour profiles are compressed, and so can be bombs too.
constexpr size_t kMaxPngMetadataBytes = size_t{32} << 20;

absl::Status PngReadError(int error) {
  if (error == SPNG_IO_EOF || error == SPNG_EOF) return TruncatedError("PNG");
  return CorruptError("PNG", spng_strerror(error));
}

bool IsPngLatin1(char16_t unit) {
  return unit == '\n' || (unit >= ' ' && unit <= '~') || (unit >= 0xA1 && unit <= 0xFF);
}

struct PngText {
  spng_text_type type = SPNG_TEXT;
  std::string bytes;
};

PngText ToPngText(const std::string& utf8) {
  icu::UnicodeString text = icu::UnicodeString::fromUTF8(utf8);
  text.findAndReplace(icu::UnicodeString(u'\0'), icu::UnicodeString(u'\uFFFD'));
  const char16_t* begin = text.getBuffer();
  const char16_t* end = begin + text.length();
  if (std::all_of(begin, end, IsPngLatin1)) return {SPNG_TEXT, {begin, end}};
  std::string bytes;
  return {SPNG_ITXT, text.toUTF8String(bytes)};
}

}  // namespace

absl::StatusOr<StoredPicture> ReadPng(const std::string& file, int64_t max_pixels) {
  const PngContext context(spng_ctx_new(0), spng_ctx_free);
  spng_ihdr header = {};
  int error = spng_set_chunk_limits(context.get(), kMaxPngMetadataBytes, kMaxPngMetadataBytes);
  if (error == 0) error = spng_set_png_buffer(context.get(), file.data(), file.size());
  if (error == 0) error = spng_get_ihdr(context.get(), &header);
  if (error != 0) return PngReadError(error);
  StoredPicture picture = {.extent = {header.height, header.width}, .channels = 4};
  if (absl::Status size = CheckStoredSize(picture.extent, max_pixels); !size.ok()) return size;

  picture.pixels.resize(picture.extent.pixels() * picture.channels);
  error = spng_decode_image(context.get(), picture.pixels.data(), picture.pixels.size(),
                            SPNG_FMT_RGBA8, SPNG_DECODE_TRNS);
  if (error == 0) error = spng_decode_chunks(context.get());  // eXIf may follow the pixels.
  if (error != 0) return PngReadError(error);
  if (spng_exif exif = {}; spng_get_exif(context.get(), &exif) == 0) {
    picture.orientation = ExifOrientation({exif.data, exif.length});
  }
  return picture;
}

absl::StatusOr<std::string> WritePng(const uint8_t* rgb, Extent extent,
                                     const std::string& settings) {
  const PngContext context(spng_ctx_new(SPNG_CTX_ENCODER), spng_ctx_free);
  spng_ihdr header = {.width = static_cast<uint32_t>(extent.width),
                      .height = static_cast<uint32_t>(extent.height),
                      .bit_depth = 8,
                      .color_type = SPNG_COLOR_TYPE_TRUECOLOR};
  // The context points into these until the picture is encoded.
  PngText text = ToPngText(settings);
  char none[] = "";
  spng_text chunk = {.keyword = "parameters",
                     .type = text.type,
                     .length = text.bytes.size(),
                     .text = text.bytes.data(),
                     .language_tag = none,
                     .translated_keyword = none};

  int error = spng_set_ihdr(context.get(), &header);
  if (error == 0) error = spng_set_option(context.get(), SPNG_ENCODE_TO_BUFFER, 1);
  if (error == 0) error = spng_set_option(context.get(), SPNG_IMG_COMPRESSION_LEVEL, 1);
  if (error == 0) error = spng_set_option(context.get(), SPNG_FILTER_CHOICE, SPNG_FILTER_CHOICE_UP);
  if (error == 0 && !settings.empty()) error = spng_set_text(context.get(), &chunk, 1);
  if (error == 0) {
    error = spng_encode_image(context.get(), rgb, extent.pixels() * 3, SPNG_FMT_PNG,
                              SPNG_ENCODE_FINALIZE);
  }
  size_t size = 0;
  const std::unique_ptr<void, void (*)(void*)> png(
      error == 0 ? spng_get_png_buffer(context.get(), &size, &error) : nullptr, std::free);
  if (error != 0) return absl::InternalError(absl::StrCat("PNG: ", spng_strerror(error)));
  return std::string(static_cast<const char*>(png.get()), size);
}

}  // namespace tessera::pictures
