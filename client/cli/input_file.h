#pragma once

#include <cstddef>
#include <string>

#include <absl/status/statusor.h>

namespace tessera::cli {

// All of a file or a pipe. One that is empty or too large is refused by name, without being read to
// its end.
absl::StatusOr<std::string> ReadInputFile(const std::string& file, size_t most_bytes);

}  // namespace tessera::cli
