#pragma once

#include <string>

namespace tessera::tasks {

// Logs that `name` takes the place of the model's own sampler, and why: once in a process, however
// often it reads that configuration.
void WarnOfFallback(const std::string& reason, const std::string& name);

}  // namespace tessera::tasks
