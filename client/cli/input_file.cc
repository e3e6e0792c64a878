#include "client/cli/input_file.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include <absl/strings/str_cat.h>

namespace tessera::cli {

absl::StatusOr<std::string> ReadInputFile(const std::string& file, size_t most_bytes) {
  const auto refuse = [&](const std::string& reason) {
    return absl::InvalidArgumentError(absl::StrCat(file, ": ", reason));
  };
  std::ifstream stream(file, std::ios::binary);
  std::string bytes;
  std::array<char, 1 << 16> block;
  while (stream.good() && bytes.size() <= most_bytes) {
    stream.read(block.data(), block.size());
    bytes.append(block.data(), stream.gcount());
  }
  if (bytes.size() > most_bytes) {
    return refuse(absl::StrCat("is larger than the limit of ", most_bytes >> 20, " MiB"));
  }
  if (!stream.eof()) return refuse(std::generic_category().message(errno));
  if (bytes.empty()) return refuse("is empty");
  return bytes;
}

}  // namespace tessera::cli
