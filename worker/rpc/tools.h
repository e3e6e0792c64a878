#pragma once

#include <string>
#include <vector>

namespace tessera::rpc {

// What tessera-worker does with no coordinator: `--check`, `--describe`, `--rank-alone` and
// `--verify`. Returns the exit status.
int RunTool(const std::vector<std::string>& arguments);

}  // namespace tessera::rpc
