// What every command prints in the same way.
#pragma once

#include <iostream>
#include <string>

#include <absl/status/status.h>
#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

#include "client/cli/terminal_text.h"

namespace tessera::cli {

using Json = nlohmann::ordered_json;

inline constexpr int kOneLine = -1;

// Bytes that are not UTF-8, as a file's name may have, become U+FFFD. The caller flushes,
// with FlushOutput.
inline void PrintJson(const Json& json, int indent = 2) {
  std::cout << json.dump(indent, ' ', false, Json::error_handler_t::replace) << '\n';
}

inline std::string Explain(const absl::Status& status) {
  return ShownText(status.ToString(absl::StatusToStringMode::kWithNoExtraData));
}

inline void SayRetry(const absl::Status& cause) {
  std::cerr << "trying again: " << ShownText(std::string(cause.message())) << '\n';
}

// From the fields of a ClusterInfo.
inline std::string DescribeLayout(const std::string& layout, bool elastic) {
  return (layout.empty() ? "one worker" : layout) + (elastic ? " (elastic)" : "");
}

// A line for the approximations of a Settings or a CompletionSummary; nothing if it has none.
template <typename Message>
std::string ApproximationsLine(const Message& message) {
  if (message.approximations().empty()) return "";
  return "approximated with " + absl::StrJoin(message.approximations(), ", ") + "\n";
}

template <typename Summary>
void SayWarnings(const Summary& summary) {
  for (const std::string& warning : summary.warnings()) {
    std::cerr << "warning: " << ShownText(warning) << '\n';
  }
}

}  // namespace tessera::cli
