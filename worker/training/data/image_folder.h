#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/base/extent.h"

namespace tessera::training {

struct CaptionedImage {
  std::filesystem::path file;
  std::string caption;
  Extent extent;
  uint64_t digest = 0;  // Of its pixels and its caption.
};

struct ImageFolder {
  std::vector<CaptionedImage> images;  // In the order of their paths.
  std::vector<std::string> warnings;
  std::vector<std::string> faults;  // Each names a file. There is no training while there are any.
};

// Decodes every image under `root`, and finds its caption: in a metadata.jsonl, in a .txt file
// beside it, or else `fallback`. Hidden files and those that are no images are passed over.
ImageFolder ReadImageFolder(const std::filesystem::path& root,
                            const std::optional<std::string>& fallback);

}  // namespace tessera::training
