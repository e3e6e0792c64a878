#pragma once

#include <absl/status/status.h>

#include "common/base/blocking_queue.h"
#include "server/options.h"

namespace tessera::server {

struct StopOrder {
  absl::Status cause;
  bool drain = false;  // Whether to finish the open requests first.
};

// Serves until an order is pushed to `stop`, by the caller or because the workers cannot be
// started, and returns its cause once no worker is left.
absl::Status Serve(const ServerOptions& options, BlockingQueue<StopOrder>& stop);

}  // namespace tessera::server
