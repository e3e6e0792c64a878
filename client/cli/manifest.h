#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include <absl/status/statusor.h>

namespace tessera::cli {

// The hidden file in which `--prompts` notes which request made each file of a folder, since a
// file's number says nothing once the list has been edited. It holds no prompt. Lines are only
// added, by any number of processes, and the last for a name counts.
struct Manifest {
  static constexpr const char* kName = ".tessera-manifest";

  struct Entry {
    std::string request = "-";  // A digest; this for a file that no list made.
    uint64_t seed = 0;
    int width = 0;
    int height = 0;
  };

  static std::filesystem::path Beside(const std::filesystem::path& file) {
    return file.parent_path() / kName;
  }
  // One that does not exist is empty.
  static absl::StatusOr<Manifest> Read(const std::filesystem::path& manifest);
  // To the manifest beside `file`.
  static absl::Status Add(const std::filesystem::path& file, const Entry& entry);

  std::map<std::string, Entry> entries;  // By the file's name within the folder.
};

}  // namespace tessera::cli
