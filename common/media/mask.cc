#include "common/media/mask.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

namespace tessera::media {
namespace {

// More than antialiased greys can make, and so a photograph or a painting.
constexpr size_t kColoursOfAnImage = 257;
constexpr int kDarkestWhite = 224;

// "Clear" is at least half transparent. The rest is of the pixels that are not.
struct MaskSurvey {
  bool has_clear = false;
  int64_t edge = 0;        // Pixels on the four edges...
  int64_t clear_edge = 0;  // ...and the clear ones among them.
  bool has_white = false;
  bool has_other = false;
  std::set<int> colours;  // Up to kColoursOfAnImage.
};

MaskSurvey SurveyMask(const StoredImage& mask) {
  MaskSurvey survey;
  const auto [height, width] = mask.extent;
  const auto* pixel = reinterpret_cast<const uint8_t*>(mask.pixels.data());
  int previous = -1;
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x, pixel += 4) {
      const bool is_edge = y == 0 || x == 0 || y == height - 1 || x == width - 1;
      const int alpha = pixel[3];
      if (is_edge) ++survey.edge;
      if (alpha < 128) {
        survey.has_clear = true;
        if (is_edge) ++survey.clear_edge;
        continue;
      }
      // Some editors darken a stroke's fringe as it fades.
      const bool is_white = 255 * std::min({pixel[0], pixel[1], pixel[2]}) >= kDarkestWhite * alpha;
      (is_white ? survey.has_white : survey.has_other) = true;
      const int colour = pixel[0] << 16 | pixel[1] << 8 | pixel[2];
      if (colour != std::exchange(previous, colour) && survey.colours.size() < kColoursOfAnImage)
        survey.colours.insert(colour);
    }
  }
  return survey;
}

}  // namespace

absl::StatusOr<MaskRegion> RegionOfMask(const StoredImage& mask) {
  if (mask.channels < 4) return MaskRegion::kWhite;
  const MaskSurvey survey = SurveyMask(mask);
  if (!survey.has_clear) return MaskRegion::kWhite;
  // Strokes leave most of the edge clear, and a hole in a sheet none of it.
  if (!survey.has_other && 2 * survey.clear_edge > survey.edge) return MaskRegion::kWhite;
  if (!survey.has_white && survey.clear_edge == 0) return MaskRegion::kTransparent;
  if (survey.has_other && survey.colours.size() == kColoursOfAnImage)
    return MaskRegion::kTransparent;
  return absl::InvalidArgumentError(
      "it is partly transparent, and either that part or the painted one could be meant; save it "
      "without an alpha channel, white where the image is to be painted anew and black elsewhere");
}

absl::StatusOr<std::string> EncodeMask(const Raster& mask) {
  std::vector<uint8_t> rgb(3 * mask.pixels.size());
  auto pixel = rgb.begin();
  for (const uint8_t grey : mask.pixels) pixel = std::fill_n(pixel, 3, grey);
  return Encode(rgb.data(), mask.extent, {});
}

}  // namespace tessera::media
