#include "common/base/limits.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>

namespace tessera {

absl::Status CheckSize(Extent size, int64_t multiple, int64_t max_pixels) {
  const auto refuse = [&](const auto&... reason) {
    return absl::InvalidArgumentError(
        absl::StrCat("size ", size.width, "x", size.height, ": ", reason...));
  };
  for (const auto& [field, side] : {std::pair("width", size.width), {"height", size.height}}) {
    if (side < multiple || side > kMaxSide) {
      return refuse(field, " must be from ", multiple, " to ", kMaxSide, " (try ",
                    side < multiple ? multiple : kMaxSide, ")");
    }
    if (const int64_t below = side - side % multiple; below != side) {
      return refuse(field, " must be a multiple of ", multiple, " (try ", below, " or ",
                    below + multiple, ")");
    }
  }
  if (size.pixels() <= max_pixels) return absl::OkStatus();
  const double scale =
      std::sqrt(static_cast<double>(max_pixels) / static_cast<double>(size.pixels()));
  const auto shrink = [&](int64_t side) {
    return std::max(multiple,
                    static_cast<int64_t>(static_cast<double>(side) * scale) / multiple * multiple);
  };
  return refuse("width times height must be at most ", max_pixels, " (try ", shrink(size.width),
                "x", shrink(size.height), ")");
}

absl::Status CheckFrames(int64_t frames, Extent size, int64_t multiple, int64_t max_frames) {
  const auto refuse = [&](const auto&... reason) {
    return absl::InvalidArgumentError(absl::StrCat("frames ", frames, ": ", reason...));
  };
  const auto round_down = [&](int64_t count) { return count - (count - 1) % multiple; };
  const int64_t most = round_down(max_frames);
  const int64_t most_at_size = std::min(most, round_down(kMaxVideoPixels / size.pixels()));
  if (frames < 1 || frames > most)
    return refuse("must be from 1 to ", most, " (try ", frames < 1 ? 1 : most_at_size, ")");
  if (frames > most_at_size) {
    return refuse("width times height times frames must be at most ", kMaxVideoPixels, " (try ",
                  most_at_size, ")");
  }
  const int64_t below = round_down(frames);
  if (below == frames) return absl::OkStatus();
  return refuse("must be one more than a multiple of ", multiple, " (try ", below, " or ",
                below + multiple, ")");
}

}  // namespace tessera
