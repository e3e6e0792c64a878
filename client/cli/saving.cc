#include "client/cli/saving.h"

#include <algorithm>
#include <iostream>

#include <absl/strings/str_format.h>

#include "common/files.h"
#include "common/limits.h"

namespace tessera::cli {

int PictureCount(const v1::GenerateRequest& request) {
  return std::clamp(request.count(), 1, kMaxCount);
}

absl::Status CheckAllWritable(const OutputNames& names, int count) {
  for (int index = 0; index < count; ++index) {
    if (absl::Status status = CheckWritable(names.For(index)); !status.ok()) return status;
  }
  return absl::OkStatus();
}

absl::Status SavePicture(const std::string& name, const v1::Image& image, const std::string& file) {
  absl::Status status = WriteWhole(name, file);
  if (status.ok()) {
    std::cerr << absl::StrFormat("wrote %s (%dx%d, seed %d)\n", name, image.width(), image.height(),
                                 image.seed());
  }
  return status;
}

}  // namespace tessera::cli
