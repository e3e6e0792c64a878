// The checks of single fields. Each INVALID_ARGUMENT names the field, its value and the limit.
#pragma once

#include <algorithm>
#include <string>

#include <absl/status/status.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common/base/text.h"

namespace tessera::server {

template <typename... Words>
absl::Status Invalid(const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat(words...));
}

// Its start, since a status travels in a header, which has little room.
inline std::string Quoted(const std::string& text) {
  constexpr size_t kQuotedBytes = 40;
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kQuotedBytes)), "\"");
}

template <typename Number>
absl::Status CheckRange(const std::string& field, Number value, Number least, Number most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(field, " ", absl::StrFormat("%.10g", static_cast<double>(value)),
                 ": must be from ", least, " to ", most, " (try ", value > most ? most : least,
                 ")");
}

template <typename Names>
absl::Status CheckChoice(const std::string& field, const std::string& name, const Names& known) {
  if (std::find(known.begin(), known.end(), name) != known.end()) return absl::OkStatus();
  if (known.empty())
    return Invalid(field, " ", Quoted(name), ": this server has none for this model");
  return Invalid(field, " ", Quoted(name), ": must be one of ", absl::StrJoin(known, ", "),
                 DidYouMean(name, {known.begin(), known.end()}));
}

}  // namespace tessera::server
