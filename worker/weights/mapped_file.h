#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace tessera::weights {

// One of a model's files, mapped read-only. Copies share the mapping.
class MappedFile {
 public:
  // Throws ModelError if the file is missing, unreadable, empty, a dangling link or a Git LFS
  // pointer.
  explicit MappedFile(const std::filesystem::path& path);

  std::string_view bytes() const { return {data_.get(), size_}; }

 private:
  std::shared_ptr<const char> data_;
  size_t size_ = 0;
};

// Whether a folder has this entry, be it only a dangling link, which MappedFile then names.
bool IsListed(const std::filesystem::path& path);

}  // namespace tessera::weights
