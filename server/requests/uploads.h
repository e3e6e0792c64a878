#pragma once

#include <functional>

#include <absl/status/status.h>

#include "server/cluster/generation.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// Whether checking the request means decoding images, which can take a second.
inline bool HasUploads(const v1::GenerateRequest& request) {
  return !request.image().empty() || !request.mask().empty() || !request.controls().empty();
}

// Checks the request's image, mask, strength and controls against the model. Gives `order` the size
// of the first image where the request has none, checks the size, and adds the images at it.
absl::Status ReadUploads(const v1::GenerateRequest& request, const v1::ModelInfo& model,
                         Order& order, const std::function<bool()>& is_cancelled);

}  // namespace tessera::server
