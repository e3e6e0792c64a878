#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tessera::weights {

// All of a file, such as a configuration or a vocabulary, read into memory.
class MappedFile {
 public:
  // Throws ModelError, as InputFile does.
  explicit MappedFile(const std::filesystem::path& path);

  std::string_view bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// Whether a folder has this entry, be it only a dangling link, which opening it then names.
bool IsListed(const std::filesystem::path& path);

}  // namespace tessera::weights
