#include "server/http/images_mask.h"

#include <algorithm>
#include <cstdint>

#include "common/limits.h"
#include "common/pictures/pictures.h"

namespace tessera::server {

absl::StatusOr<std::string> WhiteWhereTransparent(const std::string& file) {
  absl::StatusOr<pictures::Raster> over_white = pictures::DecodeRgb(file, kMaxUploadPixels);
  if (!over_white.ok()) return over_white.status();
  const absl::StatusOr<pictures::Raster> over_black = pictures::DecodeMask(file, kMaxUploadPixels);
  if (!over_black.ok()) return over_black.status();
  // A pixel is as much brighter over white than over black as it is transparent.
  auto* const rgb = reinterpret_cast<uint8_t*>(over_white->pixels.data());
  uint8_t* pixel = rgb;
  int most = 0;
  for (const unsigned char darker : over_black->pixels) {
    const int luma = (299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000;
    const int transparency = std::max(luma - darker, 0);
    pixel = std::fill_n(pixel, 3, transparency);
    most = std::max(most, transparency);
  }
  return most < 128 ? std::string() : pictures::Encode(rgb, over_white->extent, {});
}

}  // namespace tessera::server
