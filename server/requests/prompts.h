#pragma once

#include <absl/status/status.h>

#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// Checks the prompts' syntax, and adds the LoRAs that they name to the request. The prompts stay as
// they were typed.
absl::Status ResolvePrompts(v1::GenerateRequest& request, const v1::ModelInfo& model);

}  // namespace tessera::server
