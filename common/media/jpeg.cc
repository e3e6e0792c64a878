#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>

// Each of these two needs what comes before it.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <absl/strings/str_cat.h>

#include "common/media/codecs.h"
#include "common/media/exif.h"

namespace tessera::media {
namespace {

// Encoders write about ten. A scan takes a few bytes of the file and a pass over all the image.
constexpr int kMaxJpegScans = 64;
constexpr int kExifMarker = JPEG_APP0 + 1;

// Owns a jpeg_compress_struct or a jpeg_decompress_struct, and catches its errors.
template <typename Codec>
class JpegContext {
 public:
  JpegContext() {
    codec_.err = jpeg_std_error(&errors_);
    codec_.client_data = this;
    errors_.error_exit = Abandon;
    errors_.emit_message = AbandonIfDamaged;
  }
  JpegContext(const JpegContext&) = delete;
  ~JpegContext() { jpeg_destroy(common()); }

  Codec& codec() { return codec_; }

  // False if libjpeg gave up. It does so by a long jump, so `calls` may hold nothing that has a
  // destructor.
  template <typename Calls>
  bool Try(const Calls& calls) {
    if (setjmp(escape_) != 0) return false;
    calls();
    return true;
  }

  static void Abandon(j_common_ptr codec) {
    std::longjmp(static_cast<JpegContext*>(codec->client_data)->escape_, 1);
  }

  std::string Message() {
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(common(), message);
    return message;
  }

 private:
  // libjpeg only warns where it makes up pixels. The warnings let by here are about files from
  // real cameras that lose nothing.
  static void AbandonIfDamaged(j_common_ptr codec, int level) {
    const int code = codec->err->msg_code;
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                          code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) Abandon(codec);
  }

  j_common_ptr common() { return reinterpret_cast<j_common_ptr>(&codec_); }

  Codec codec_ = {};
  jpeg_error_mgr errors_ = {};
  std::jmp_buf escape_ = {};
};

using JpegReader = JpegContext<jpeg_decompress_struct>;

void LimitJpegScans(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > kMaxJpegScans) {
    JpegReader::Abandon(codec);
  }
}

absl::Status JpegReadError(JpegReader& reader) {
  if (reader.codec().input_scan_number > kMaxJpegScans) {
    return CorruptError("JPEG", absl::StrCat("it has more than ", kMaxJpegScans, " scans"));
  }
  if (reader.codec().err->msg_code == JWRN_JPEG_EOF) return TruncatedError("JPEG");
  return CorruptError("JPEG", reader.Message());
}

int JpegOrientation(const jpeg_decompress_struct& codec) {
  for (jpeg_saved_marker_ptr marker = codec.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(kExifPrefix)) return ExifOrientation(data);
  }
  return 1;
}

// As Photoshop writes CMYK, 255 is no ink.
void CmykToRgba(std::string& pixels) {
  auto* samples = reinterpret_cast<uint8_t*>(pixels.data());
  for (uint8_t* pixel = samples; pixel != samples + pixels.size(); pixel += 4) {
    for (int i = 0; i < 3; ++i) pixel[i] = static_cast<uint8_t>((pixel[i] * pixel[3] + 127) / 255);
    pixel[3] = 255;
  }
}

}  // namespace

absl::StatusOr<StoredImage> ReadJpeg(const std::string& file, int64_t max_pixels) {
  jpeg_progress_mgr progress = {.progress_monitor = LimitJpegScans};
  JpegReader reader;
  jpeg_decompress_struct& codec = reader.codec();
  const auto read_header = [&] {
    jpeg_create_decompress(&codec);
    codec.progress = &progress;
    jpeg_mem_src(&codec, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_save_markers(&codec, kExifMarker, 0xFFFF);
    jpeg_read_header(&codec, TRUE);
  };
  if (!reader.Try(read_header)) return JpegReadError(reader);
  const bool cmyk = codec.out_color_space == JCS_CMYK;
  if (!cmyk) codec.out_color_space = JCS_RGB;
  StoredImage image = {.extent = {codec.image_height, codec.image_width},
                       .channels = cmyk ? 4 : 3,
                       .orientation = JpegOrientation(codec)};
  if (absl::Status size = CheckStoredSize(image.extent, max_pixels); !size.ok()) return size;

  const int64_t row_bytes = image.extent.width * image.channels;
  image.pixels.resize(image.extent.height * row_bytes);
  const auto read_rows = [&] {
    jpeg_start_decompress(&codec);
    while (codec.output_scanline < codec.output_height) {
      auto* row = reinterpret_cast<JSAMPROW>(&image.pixels[codec.output_scanline * row_bytes]);
      jpeg_read_scanlines(&codec, &row, 1);
    }
    jpeg_finish_decompress(&codec);
  };
  if (!reader.Try(read_rows)) return JpegReadError(reader);
  if (cmyk) CmykToRgba(image.pixels);
  return image;
}

absl::StatusOr<std::string> WriteJpeg(const uint8_t* rgb, Extent extent, const Encoding& encoding) {
  const std::string exif = encoding.settings.empty()
                               ? ""
                               : std::string(kExifPrefix) + ExifWithComment(encoding.settings);
  JpegContext<jpeg_compress_struct> writer;
  jpeg_compress_struct& codec = writer.codec();
  uint8_t* buffer = nullptr;
  size_t size = 0;
  const auto write = [&] {
    jpeg_create_compress(&codec);
    jpeg_mem_dest(&codec, &buffer, &size);
    codec.image_width = static_cast<JDIMENSION>(extent.width);
    codec.image_height = static_cast<JDIMENSION>(extent.height);
    codec.input_components = 3;
    codec.in_color_space = JCS_RGB;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, encoding.quality, /*force_baseline=*/TRUE);
    jpeg_start_compress(&codec, TRUE);
    if (!exif.empty()) {
      jpeg_write_marker(&codec, kExifMarker, reinterpret_cast<const JOCTET*>(exif.data()),
                        static_cast<unsigned>(exif.size()));
    }
    while (codec.next_scanline < codec.image_height) {
      auto* row = const_cast<JSAMPROW>(rgb + codec.next_scanline * extent.width * 3);
      jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
  };
  const bool written = writer.Try(write);
  // The buffer moves as it grows, and only this says where to.
  if (!written && buffer != nullptr) codec.dest->term_destination(&codec);
  const std::unique_ptr<void, void (*)(void*)> jpeg(buffer, std::free);
  if (!written) return absl::InternalError("JPEG: " + writer.Message());
  return std::string(static_cast<const char*>(jpeg.get()), size);
}

}  // namespace tessera::media
