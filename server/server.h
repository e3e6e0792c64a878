#pragma once

#include <absl/status/status.h>

#include "common/blocking_queue.h"
#include "server/options.h"

namespace tessera::server {

// Serves until a status is pushed to `stop`, by the caller or because the workers cannot be
// started, and returns that status once no worker is left.
absl::Status Serve(const ServerOptions& options, BlockingQueue<absl::Status>& stop);

}  // namespace tessera::server
