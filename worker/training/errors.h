// Training code throws, and main prints the message.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

namespace tessera::training {

template <typename... Words>
[[noreturn]] void Fail(const Words&... words) {
  throw std::runtime_error(absl::StrCat(words...));
}

// `prefix` goes before the status's message.
inline void Require(const absl::Status& status, const std::string& prefix = "") {
  if (!status.ok()) Fail(prefix, status.message());
}

template <typename Value>
Value Require(absl::StatusOr<Value> value, const std::string& prefix = "") {
  Require(value.status(), prefix);
  return *std::move(value);
}

}  // namespace tessera::training
