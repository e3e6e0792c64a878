// The checks of what a request asks for after its first pass: hires fix and the refiner.
#pragma once

#include <absl/status/status.h>

#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// For a resolved request, whose size may be unknown.
absl::Status CheckPasses(const v1::GenerateRequest& request, const v1::ModelInfo& model);

// Gives a request with hires fix both sides of its second pass, and checks them. Call it once, as
// soon as the first pass's size is known.
absl::Status SettleHiresSize(v1::GenerateRequest& request, const v1::Limits& limits);

}  // namespace tessera::server
