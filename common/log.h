#pragma once

#include <string_view>

namespace tessera {

// Writes one timestamped line to standard error. Lines of several threads or processes never mix.
void Log(std::string_view message);

}  // namespace tessera
