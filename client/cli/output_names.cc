#include "client/cli/output_names.h"

#include <filesystem>
#include <regex>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

namespace tessera::cli {

absl::StatusOr<OutputNames> OutputNames::Parse(const std::string& pattern, int count, int frames) {
  if (pattern.empty()) return absl::InvalidArgumentError("--out must name a file");
  const std::string extension = std::filesystem::path(pattern).extension();
  const std::string lower = absl::AsciiStrToLower(extension);
  const std::set<std::string> other_formats = {".avi", ".avif", ".bmp", ".gif", ".heic", ".jxl",
                                               ".m4v", ".mkv",  ".mov", ".tif", ".tiff", ".webm"};
  if (other_formats.contains(lower) || (lower == ".mp4" && frames == 0)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--out %s: end the name in .png, .jpg, .webp or, with a video model, .mp4", pattern));
  }

  OutputNames names;
  if (lower == ".jpg" || lower == ".jpeg") names.format_ = "jpeg";
  if (lower == ".webp" && frames == 0) names.format_ = "webp";
  if (lower == ".webp" && frames > 0) names.container_ = Container::kWebp;
  if (lower == ".mp4") names.container_ = Container::kMp4;
  if (names.container_ == Container::kNone) names.frame_files_ = frames;
  names.several_ = count > 1;
  if (std::smatch number; std::regex_search(pattern, number, std::regex("%(?:0([1-9]))?d"))) {
    names.before_ = number.prefix();
    names.digits_ = number[1].matched ? std::stoi(number[1]) : 1;
    names.after_ = number.suffix();
  } else if (count > 1 || names.frame_files_ > 1) {
    names.before_ = pattern.substr(0, pattern.size() - extension.size()) + "-";
    names.digits_ = 3;
    names.after_ = extension;
  } else {
    names.before_ = pattern;
  }
  return names;
}

std::string OutputNames::For(int index, int frame) const {
  if (digits_ == 0) return before_;
  const auto spell = [&](int number) { return absl::StrFormat("%0*d", digits_, number); };
  if (frame_files_ == 0) return before_ + spell(index) + after_;
  return before_ + (several_ ? spell(index) + "-" : "") + spell(frame) + after_;
}

}  // namespace tessera::cli
