#pragma once

#include <functional>

#include <absl/status/status.h>

#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// Replaces each uploaded file of a validated request with its pixels at the request's size, which
// can take a second. The first file gives the sides that the request lacks. `is_cancelled`, if
// given, is asked before each.
absl::Status DecodeUploads(v1::GenerateRequest& request, const v1::Limits& limits,
                           const std::function<bool()>& is_cancelled = nullptr);

}  // namespace tessera::server
