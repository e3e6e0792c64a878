#pragma once

#include <string>
#include <vector>

namespace tessera::diagnostics {

// Whether the argument is the flag that names one of the tools.
bool IsTool(const std::string& argument);

// What tessera-worker does with no coordinator. Returns the exit status.
int RunTool(const std::vector<std::string>& arguments);

}  // namespace tessera::diagnostics
