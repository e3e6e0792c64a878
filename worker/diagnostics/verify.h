#pragma once

#include <absl/status/status.h>

#include "worker/engine/dry_run.h"

namespace tessera::diagnostics {

// `tessera bench --verify`: makes a dry run on one group of the setup's layout and then on one
// device, each rank in a process of its own, and prints how the two compare. The ranks share the
// setup's threads.
absl::Status Verify(const engine::Setup& setup, const engine::DryRunOptions& dry_run, bool json);

}  // namespace tessera::diagnostics
