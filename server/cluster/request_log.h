#pragma once

#include <string>

#include "server/cluster/generation.h"

namespace tessera::server {

// The one line of a request that has ended. `order` is null for one that was refused.
void LogRequest(const std::string& id, const Order* order, const absl::Status& outcome,
                absl::Duration duration, bool with_prompts);

}  // namespace tessera::server
