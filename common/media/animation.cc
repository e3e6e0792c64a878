#include "common/media/animation.h"

#include <cmath>
#include <memory>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <webp/encode.h>
#include <webp/mux.h>

#include "common/base/limits.h"
#include "common/media/codecs.h"
#include "common/media/image.h"

namespace tessera::media {
namespace {

bool AddFrame(WebPAnimEncoder* encoder, const Raster& frame, int milliseconds, int quality) {
  WebPConfig config;
  WebPPicture image;
  if (WebPConfigInit(&config) == 0 || WebPPictureInit(&image) == 0) return false;
  const absl::Cleanup freer = [&] { WebPPictureFree(&image); };
  config.quality = static_cast<float>(quality);
  image.use_argb = 1;  // The encoder would convert anything else, with a loss.
  image.width = static_cast<int>(frame.extent.width);
  image.height = static_cast<int>(frame.extent.height);
  const auto* rgb = reinterpret_cast<const uint8_t*>(frame.pixels.data());
  return WebPPictureImportRGB(&image, rgb, 3 * image.width) != 0 &&
         WebPAnimEncoderAdd(encoder, &image, milliseconds, &config) != 0;
}

}  // namespace

absl::StatusOr<std::string> EncodeAnimatedWebp(const std::vector<std::string>& frames,
                                               int frame_rate, int quality) {
  if (frames.empty() || frame_rate <= 0) {
    return absl::InvalidArgumentError("an animation needs frames, and a frame rate above 0");
  }
  // Each start is rounded by itself, so that 24 frames a second do not become 23.8.
  const auto start_of = [&](size_t frame) {
    return static_cast<int>(std::lround(1e3 * static_cast<double>(frame) / frame_rate));
  };
  std::unique_ptr<WebPAnimEncoder, void (*)(WebPAnimEncoder*)> encoder(nullptr,
                                                                       WebPAnimEncoderDelete);
  const auto failure = [&] {
    return absl::InternalError(absl::StrCat(
        "WebP: ", encoder ? WebPAnimEncoderGetError(encoder.get()) : "cannot start an animation"));
  };
  for (size_t i = 0; i < frames.size(); ++i) {
    const absl::StatusOr<Raster> frame = DecodeRgb(frames[i], kMaxPixels);
    if (!frame.ok()) return frame.status();
    if (i == 0) {
      encoder.reset(WebPAnimEncoderNew(static_cast<int>(frame->extent.width),
                                       static_cast<int>(frame->extent.height), nullptr));
    }
    if (!encoder || !AddFrame(encoder.get(), *frame, start_of(i), quality)) return failure();
  }
  WebPData file = {};
  const absl::Cleanup freer = [&] { WebPDataClear(&file); };
  if (WebPAnimEncoderAdd(encoder.get(), nullptr, start_of(frames.size()), nullptr) == 0 ||
      WebPAnimEncoderAssemble(encoder.get(), &file) == 0) {
    return failure();
  }
  return WebpWithSettings({reinterpret_cast<const char*>(file.bytes), file.size},
                          SettingsOfPng(frames[0]));
}

}  // namespace tessera::media
