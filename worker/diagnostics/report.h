#pragma once

#include <iostream>

#include <nlohmann/json.hpp>

namespace tessera::diagnostics {

// What a tool has found. Its text for people is made from this, so the two say the same.
using Report = nlohmann::ordered_json;

inline constexpr int kOneLine = -1;

// Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
inline void PrintJson(const Report& report, int indent = 2) {
  std::cout << report.dump(indent, ' ', false, Report::error_handler_t::replace) << '\n';
}

}  // namespace tessera::diagnostics
