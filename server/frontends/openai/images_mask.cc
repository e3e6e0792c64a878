#include "server/frontends/openai/images_mask.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/base/limits.h"
#include "common/media/image.h"

namespace tessera::server {

absl::StatusOr<std::string> WhiteWhereTransparent(const std::string& file) {
  const absl::StatusOr<media::Raster> mask = media::DecodeTransparency(file, kMaxUploadPixels);
  if (!mask.ok()) return mask.status();
  if (std::ranges::none_of(mask->pixels, [](uint8_t grey) { return grey >= 128; })) return "";
  std::vector<uint8_t> rgb(3 * mask->pixels.size());
  auto pixel = rgb.begin();
  for (const uint8_t grey : mask->pixels) pixel = std::fill_n(pixel, 3, grey);
  return media::Encode(rgb.data(), mask->extent, {});
}

}  // namespace tessera::server
