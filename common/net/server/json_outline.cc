#include "common/net/server/json_outline.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "common/base/limits.h"

namespace tessera {
namespace {

constexpr int kMaxJsonDepth = 16;  // A request needs 3.
constexpr size_t kLongestMember = 32;

}  // namespace

absl::Status JsonOutline::Add(std::string_view bytes) {
  for (const char *next = bytes.data(), *const end = next + bytes.size(); next < end; ++next) {
    const char letter = *next;
    if (quote_ != 0) {
      if (letter == quote_ && !is_escaped_) {
        quote_ = 0;
        continue;
      }
      is_escaped_ = letter == '\\' && !is_escaped_;
    } else if (letter == '"' || letter == '\'') {
      quote_ = letter;
      continue;
    } else if (letter == '{' || letter == '[' || letter == ',' || letter == '}' || letter == ']') {
      if (depth_ == 1) EndMember();
      if (letter == '}' || letter == ']') {
        depth_ = std::max(depth_ - 1, 0);
      } else if (letter != ',' && ++depth_ > kMaxJsonDepth) {
        return absl::InvalidArgumentError(
            absl::StrCat("the body must be a JSON object of at most ", kMaxJsonDepth, " levels"));
      } else if (++values_ > kMaxRequestFields) {
        return absl::InvalidArgumentError(absl::StrCat("the body must be a JSON object of at most ",
                                                       kMaxRequestFields, " values"));
      }
      continue;
    }
    if (letter > ' ' && depth_ == 1 && member_.size() < kLongestMember) member_ += letter;
  }
  return absl::OkStatus();
}

void JsonOutline::EndMember() {
  if (member_ == "priority:PRIORITY_LOW" || member_ == "priority:1") priority_ = Priority::kLow;
  if (member_ == "priority:PRIORITY_HIGH" || member_ == "priority:2") priority_ = Priority::kHigh;
  member_.clear();
}

}  // namespace tessera
