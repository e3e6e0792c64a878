// What `tessera generate` does with the pictures of one prompt or of many.
#pragma once

#include <string>

#include <absl/status/status.h>

#include "client/cli/output_names.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::cli {

// How many pictures to expect. The server refuses a count out of range, and says why.
int PictureCount(const v1::GenerateRequest& request);

absl::Status CheckAllWritable(const OutputNames& names, int count);

// Writes the file and says so. For one thread at a time.
absl::Status SavePicture(const std::string& name, const v1::Image& image, const std::string& file);

}  // namespace tessera::cli
