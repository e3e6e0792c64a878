#pragma once

#include <absl/status/status.h>

#include "worker/engine/dry_run.h"

namespace tessera::diagnostics {

// `tessera bench --profile`: runs one rank alone, and prints the kernels of its step, as the mean
// of the dry run's steps, and those of a decoding if the rank decodes.
absl::Status Profile(const engine::Setup& setup, engine::DryRunOptions dry_run, bool json);

}  // namespace tessera::diagnostics
