#include "client/cli/output_names.h"

#include <filesystem>
#include <regex>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

namespace tessera::cli {

absl::StatusOr<OutputNames> OutputNames::Parse(const std::string& pattern, int count) {
  if (pattern.empty()) return absl::InvalidArgumentError("--out must name a file");
  const std::string extension = std::filesystem::path(pattern).extension();
  const std::string lower = absl::AsciiStrToLower(extension);
  const std::set<std::string> other_formats = {".avif", ".bmp", ".gif", ".heic",
                                               ".jxl",  ".mp4", ".tif", ".tiff"};
  if (other_formats.contains(lower)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--out %s: end the name in .png, .jpg or .webp", pattern));
  }

  OutputNames names;
  if (lower == ".jpg" || lower == ".jpeg") names.format_ = "jpeg";
  if (lower == ".webp") names.format_ = "webp";
  if (std::smatch number; std::regex_search(pattern, number, std::regex("%(?:0([1-9]))?d"))) {
    names.before_ = number.prefix();
    names.digits_ = number[1].matched ? std::stoi(number[1]) : 1;
    names.after_ = number.suffix();
  } else if (count > 1) {
    names.before_ = pattern.substr(0, pattern.size() - extension.size()) + "-";
    names.digits_ = 3;
    names.after_ = extension;
  } else {
    names.before_ = pattern;
  }
  return names;
}

std::string OutputNames::For(int index) const {
  return digits_ == 0 ? before_ : absl::StrFormat("%s%0*d%s", before_, digits_, index, after_);
}

}  // namespace tessera::cli
