#pragma once

#include <string>
#include <vector>

namespace tessera::server {

// " (did you mean NAME?)" for one of `known`, or else empty. `given` may be mistyped, or be what
// diffusers, a web UI or OpenAI calls the field.
std::string SuggestField(const std::string& given, const std::vector<std::string>& known);

}  // namespace tessera::server
