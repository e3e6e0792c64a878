// Finite numbers as Config::With takes them, with all their digits.
#pragma once

#include <string>
#include <vector>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

namespace tessera::weights {

inline std::string JsonNumber(double number) { return absl::StrFormat("%.17g", number); }

inline std::string JsonList(const std::vector<double>& numbers) {
  const auto append = [](std::string* out, double number) { *out += JsonNumber(number); };
  return "[" + absl::StrJoin(numbers, ",", append) + "]";
}

}  // namespace tessera::weights
