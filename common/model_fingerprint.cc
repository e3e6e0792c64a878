#include "common/model_fingerprint.h"

#include <algorithm>
#include <fstream>
#include <set>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <openssl/sha.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

// The whole of a file up to 4 MiB, and as much of a larger one, evenly spread.
std::string Sample(const fs::path& file) {
  constexpr int64_t kPieces = 256;
  constexpr int64_t kPieceBytes = int64_t{16} << 10;
  const auto size = static_cast<int64_t>(fs::file_size(file));
  std::ifstream stream(file, std::ios::binary);
  std::string sample = absl::StrCat(size, "\n");
  for (int64_t at = 0; at < size; at += std::max(kPieceBytes, size / kPieces)) {
    std::string piece(std::min(kPieceBytes, size - at), '\0');
    if (!stream.seekg(at).read(piece.data(), std::ssize(piece))) {
      throw fs::filesystem_error("", file, std::error_code(errno, std::generic_category()));
    }
    sample += piece;
  }
  return sample;
}

std::string SampleFolder(const fs::path& folder) {
  // Beside the components there may be licences and checkpoints that are never read.
  const std::set<fs::path> extensions = {".json", ".model", ".safetensors", ".txt"};
  const bool is_flat = fs::exists(folder / "config.json");
  std::set<fs::path> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const fs::path name = entry.path().filename();
    if (name.string().starts_with('.')) continue;
    if (name.extension() == ".json" || name == "merges.txt" ||
        (is_flat && name.extension() == ".safetensors")) {
      files.insert(name);
    }
    if (!entry.is_directory() || name == "lost+found") continue;
    for (const auto& inner : fs::directory_iterator(entry)) {
      const fs::path file = inner.path().filename();
      if (extensions.contains(file.extension()) && !file.string().starts_with('.')) {
        files.insert(name / file);
      }
    }
  }
  std::string samples;
  for (const fs::path& file : files)
    absl::StrAppend(&samples, file.string(), Sample(folder / file));
  return samples;
}

}  // namespace

absl::StatusOr<std::string> ModelFingerprint(const fs::path& model) try {
  const std::string samples = fs::is_regular_file(model) ? Sample(model) : SampleFolder(model);
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(samples.data()), samples.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString(digest.substr(0, 8));
} catch (const fs::filesystem_error& error) {
  return absl::InvalidArgumentError(
      absl::StrCat("cannot read ", error.path1().string(), ": ", error.code().message()));
}

}  // namespace tessera
