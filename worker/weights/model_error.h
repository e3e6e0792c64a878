#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>

namespace tessera::weights {

// A fault in a model's files. The message is one line for the user: the file, then the cause.
class ModelError : public std::runtime_error {
 public:
  ModelError(const std::filesystem::path& file, const std::string& cause)
      : std::runtime_error(file.string() + ": " + cause) {}
};

}  // namespace tessera::weights
