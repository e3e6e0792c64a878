#include <memory>
#include <utility>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <webp/decode.h>
#include <webp/demux.h>
#include <webp/encode.h>
#include <webp/mux.h>

#include "common/media/codecs.h"
#include "common/media/exif.h"

namespace tessera::media {
namespace {

// From 0, the fastest, to 6, the smallest.
constexpr int kWebpMethod = 2;

int WebpOrientation(const WebPDemuxer* container) {
  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(container, "EXIF", 1, &exif) == 0) return 1;
  const int orientation =
      ExifOrientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
  WebPDemuxReleaseChunkIterator(&exif);
  return orientation;
}

// An animation's first frame may cover only a part of the canvas. The demuxer has checked that it
// lies inside.
bool DrawFirstWebpFrame(const WebPDemuxer* container, StoredImage& canvas) {
  WebPIterator frame;
  if (WebPDemuxGetFrame(container, 1, &frame) == 0) return false;
  const int64_t start = (frame.y_offset * canvas.extent.width + frame.x_offset) * canvas.channels;
  const uint8_t* drawn = WebPDecodeRGBAInto(
      frame.fragment.bytes, frame.fragment.size, reinterpret_cast<uint8_t*>(&canvas.pixels[start]),
      canvas.pixels.size() - start, static_cast<int>(canvas.extent.width * canvas.channels));
  WebPDemuxReleaseIterator(&frame);
  return drawn != nullptr;
}

int AppendWebpBytes(const uint8_t* bytes, size_t size, const WebPPicture* image) {
  static_cast<std::string*>(image->custom_ptr)->append(reinterpret_cast<const char*>(bytes), size);
  return 1;
}

}  // namespace

absl::StatusOr<StoredImage> ReadWebp(const std::string& file, int64_t max_pixels) {
  const WebPData data = {reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  // The demuxer would call some truncated files malformed.
  size_t promised = 0;
  for (const int i : {7, 6, 5, 4}) promised = promised << 8 | data.bytes[i];
  if (file.size() < promised + 8) return TruncatedError("WebP");
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> container(WebPDemux(&data),
                                                                       WebPDemuxDelete);
  if (!container) return CorruptError("WebP", "its chunks are malformed");
  StoredImage image = {.extent = {WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_HEIGHT),
                                  WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_WIDTH)},
                       .channels = 4,
                       .orientation = WebpOrientation(container.get())};
  if (absl::Status size = CheckStoredSize(image.extent, max_pixels); !size.ok()) return size;

  image.pixels.resize(image.extent.pixels() * image.channels);
  if (!DrawFirstWebpFrame(container.get(), image)) {
    return CorruptError("WebP", "its pixels cannot be decoded");
  }
  return image;
}

absl::StatusOr<std::string> WriteWebp(const uint8_t* rgb, Extent extent, const Encoding& encoding) {
  WebPConfig config;
  WebPPicture image;
  if (WebPConfigInit(&config) == 0 || WebPPictureInit(&image) == 0) {
    return absl::InternalError("WebP: the library is not the one that Tessera was built with");
  }
  config.quality = static_cast<float>(encoding.quality);
  config.method = kWebpMethod;
  std::string file;
  image.width = static_cast<int>(extent.width);
  image.height = static_cast<int>(extent.height);
  image.writer = AppendWebpBytes;
  image.custom_ptr = &file;
  const bool written =
      WebPPictureImportRGB(&image, rgb, 3 * image.width) != 0 && WebPEncode(&config, &image) != 0;
  const int error = image.error_code;
  WebPPictureFree(&image);
  if (!written) return absl::InternalError(absl::StrCat("WebP: encoding error ", error));
  return WebpWithSettings(std::move(file), encoding.settings);
}

absl::StatusOr<std::string> WebpWithSettings(std::string file, const std::string& settings) {
  if (settings.empty()) return file;
  const std::string exif = ExifWithComment(settings);
  const WebPData bare = {reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  const WebPData chunk = {reinterpret_cast<const uint8_t*>(exif.data()), exif.size()};
  const std::unique_ptr<WebPMux, void (*)(WebPMux*)> mux(WebPMuxCreate(&bare, /*copy_data=*/0),
                                                         WebPMuxDelete);
  WebPData whole = {};
  const absl::Cleanup freer = [&] { WebPDataClear(&whole); };
  if (!mux || WebPMuxSetChunk(mux.get(), "EXIF", &chunk, /*copy_data=*/0) != WEBP_MUX_OK ||
      WebPMuxAssemble(mux.get(), &whole) != WEBP_MUX_OK) {
    return absl::InternalError("WebP: cannot add the metadata");
  }
  return std::string(reinterpret_cast<const char*>(whole.bytes), whole.size);
}

}  // namespace tessera::media
