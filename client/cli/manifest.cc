#include "client/cli/manifest.h"

#include <cerrno>
#include <fstream>
#include <limits>
#include <sstream>
#include <system_error>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "common/base/files.h"

namespace tessera::cli {

absl::StatusOr<Manifest> Manifest::Read(const std::filesystem::path& manifest) {
  Manifest read;
  if (std::error_code ignored; !std::filesystem::exists(manifest, ignored)) return read;
  const absl::StatusOr<std::string> text = ReadBytes(manifest, std::numeric_limits<size_t>::max());
  if (!text.ok()) return text.status();
  std::istringstream lines(*text);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream fields(line);
    Entry entry;
    std::string escaped;
    std::string name;
    fields >> entry.request >> entry.seed >> entry.width >> entry.height;
    // A line that is damaged vouches for no file.
    if (std::getline(fields.ignore(), escaped, '\r') && absl::CUnescape(escaped, &name)) {
      read.entries[name] = entry;
    }
  }
  return read;
}

absl::Status Manifest::Add(const std::filesystem::path& file, const Entry& entry) {
  std::ofstream out(Beside(file), std::ios::app);
  // The line's end comes first, in case a full disk has cut the line before.
  out << absl::StrCat("\n", entry.request, " ", entry.seed, " ", entry.width, " ", entry.height,
                      " ", absl::Utf8SafeCEscape(file.filename().string()));
  out.close();
  if (out) return absl::OkStatus();
  const std::string cause = std::generic_category().message(errno);
  return absl::FailedPreconditionError(
      absl::StrCat("cannot write ", Beside(file).string(), ": ", cause));
}

}  // namespace tessera::cli
