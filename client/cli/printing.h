// What every command prints in the same way.
#pragma once

#include <iostream>
#include <string>

#include <absl/status/status.h>
#include <nlohmann/json.hpp>

namespace tessera::cli {

using Json = nlohmann::ordered_json;

inline constexpr int kOneLine = -1;

// Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
inline void PrintJson(const Json& json, int indent = 2) {
  std::cout << json.dump(indent, ' ', false, Json::error_handler_t::replace) << std::endl;
}

inline std::string Explain(const absl::Status& status) {
  return status.ToString(absl::StatusToStringMode::kWithNoExtraData);
}

inline void SayRetry(const absl::Status& cause) {
  std::cerr << "trying again: " << cause.message() << '\n';
}

template <typename Summary>
void SayWarnings(const Summary& summary) {
  for (const std::string& warning : summary.warnings()) std::cerr << "warning: " << warning << '\n';
}

}  // namespace tessera::cli
