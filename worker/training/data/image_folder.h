#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/base/extent.h"

namespace tessera::training {

struct CaptionedPicture {
  std::filesystem::path file;
  std::string caption;
  Extent extent;
  uint64_t digest = 0;  // Of its pixels and its caption.
};

struct PictureFolder {
  std::vector<CaptionedPicture> pictures;  // In the order of their paths.
  std::vector<std::string> warnings;
  std::vector<std::string> faults;  // Each names a file. There is no training while there are any.
};

// Decodes every picture under `root`, and finds its caption: in a metadata.jsonl, in a .txt file
// beside it, or else `fallback`. Hidden files and those that are no pictures are passed over.
PictureFolder ReadPictureFolder(const std::filesystem::path& root,
                                const std::optional<std::string>& fallback);

}  // namespace tessera::training
