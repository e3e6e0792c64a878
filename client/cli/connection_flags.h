#pragma once

#include "common/base/environment.h"
#include "common/flags/command_line.h"
#include "tessera/client.h"

namespace tessera::cli {

// The flags that say which server to call, and how.
void AddConnectionFlags(CLI::App& command, Client::Options& options);

// Only warns, since other programs have variables with the same prefix.
void WarnOfMistypedVariables(const Environment& environment);

}  // namespace tessera::cli
