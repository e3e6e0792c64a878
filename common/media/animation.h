#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace tessera::media {

// A WebP file that loops for ever. `frames` are image files of one size, and `quality` is from 1
// to 100. Frames that look alike may become one that lasts longer. It has the metadata of a
// first frame that is a PNG.
absl::StatusOr<std::string> EncodeAnimatedWebp(const std::vector<std::string>& frames,
                                               int frame_rate, int quality);

}  // namespace tessera::media
