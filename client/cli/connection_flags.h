#pragma once

#include "common/flags/command_line.h"
#include "tessera/client.h"

namespace tessera::cli {

// The flags that say which server to call, and how.
void AddConnectionFlags(CLI::App& command, Client::Options& options);

}  // namespace tessera::cli
