// MP4 files, made by the `ffmpeg` on the PATH. No name that the user chose reaches it.
#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace tessera::cli {

absl::Status CheckFfmpeg();

// `frames` are PNG files of one even size.
absl::StatusOr<std::string> EncodeMp4(const std::vector<std::string>& frames, int frame_rate);

}  // namespace tessera::cli
