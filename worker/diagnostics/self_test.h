#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "worker/engine/dry_run.h"

namespace tessera::diagnostics {

// `tessera bench --self-test`: RunSelfTest on the setup's device. Prints the report, and then is an
// error if anything in it failed.
absl::Status SelfTest(const engine::Setup& setup, const engine::DryRunOptions& dry_run,
                      absl::Duration timeout, bool json);

// Warns of each name in `setup.left_out` that is no form of this model on this device, since a
// misspelt one would pass for a form that makes no difference. The caller has no threads.
void WarnOfUnknownForms(const engine::Setup& setup);

}  // namespace tessera::diagnostics
