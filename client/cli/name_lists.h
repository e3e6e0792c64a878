// Lists of names, such as a server's LoRAs, for a terminal.
#pragma once

#include <string>
#include <vector>

namespace tessera::cli {

// A heading with their number, and then as many as fit in a few lines or, with `all`, one to a
// line. Each is written as ShownName says.
std::string NameList(const std::string& heading, const std::vector<std::string>& names, bool all);

// The same, but that without `all` the spacings of the samplers are said once.
std::string SamplerList(const std::vector<std::string>& names, bool all);

}  // namespace tessera::cli
