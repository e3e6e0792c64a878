#pragma once

#include <absl/status/status.h>

#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// Replaces one of the request's references with the square of pixels that an IP-Adapter's image
// encoder reads. It gets no entry in JobSpec.reference_sizes, since it adds nothing to the
// sequence.
absl::Status DecodeImagePrompt(int index, const v1::ModelInfo& model, v1::GenerateRequest& request);

}  // namespace tessera::server
