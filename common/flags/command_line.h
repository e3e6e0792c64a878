// CLI11, made to read values as people mean them: left to itself it takes 010 for 8, wraps -1
// around, treats an empty text as a flag that was not given, and gives `--flag=` the next argument.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <CLI/CLI.hpp>
#include <absl/status/statusor.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include "common/base/choices.h"
#include "common/base/files.h"

namespace tessera {

inline constexpr int kUsageError = 2;  // An exit status.

inline void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw CLI::ValidationError(std::string(status.message()));
}

// `subject` is what the error is about, such as a flag.
template <typename Value>
Value ValueOrThrow(absl::StatusOr<Value> value, const std::string& subject) {
  if (!value.ok()) throw CLI::ValidationError(subject, std::string(value.status().message()));
  return *std::move(value);
}

inline CLI::Option* AddText(CLI::App& app, const std::string& flag,
                            std::optional<std::string>& target, const std::string& help) {
  return app.add_option_function<std::string>(
      flag, [&target](const std::string& text) { target = text; }, help);
}

template <typename Number>
Number ReadNumber(const std::string& flag, const std::string& text, Number least, Number most) {
  const std::string given = flag + " " + text;
  Number value = 0;
  if constexpr (std::is_integral_v<Number>) {
    if (!absl::SimpleAtoi(text, &value)) {
      throw CLI::ValidationError(
          given,
          "must be a whole number" + std::string(std::is_signed_v<Number> ? "" : ", 0 or more"));
    }
  } else if (!absl::SimpleAtof(text, &value) || std::isnan(value)) {
    throw CLI::ValidationError(given, "must be a number, such as 7.5");
  }
  if (value < least || value > most) {
    throw CLI::ValidationError(given, absl::StrCat("must be from ", least, " to ", most));
  }
  return value;
}

// `target` is a Number or an optional one.
template <typename Number, typename Target>
CLI::Option* AddNumber(CLI::App& app, const std::string& flag, Target& target,
                       const std::string& help,
                       Number least = std::numeric_limits<Number>::lowest(),
                       Number most = std::numeric_limits<Number>::max()) {
  const auto read = [=, &target](const std::string& text) {
    target = ReadNumber(flag, text, least, most);
  };
  return app.add_option_function<std::string>(flag, read, help)
      ->type_name(std::is_integral_v<Number> ? "N" : "X");
}

// `target` is an absl::Duration or an optional one.
template <typename Target>
CLI::Option* AddSeconds(CLI::App& app, const std::string& flag, Target& target,
                        const std::string& help, float least = 0, float most = 604'800) {
  const auto read = [=, &target](const std::string& text) {
    target = absl::Milliseconds(std::llround(1e3 * ReadNumber(flag, text, least, most)));
  };
  return app.add_option_function<std::string>(flag, read, help)->type_name("SECONDS");
}

// `target` is an Enum or an optional one.
template <typename Enum, typename Target>
CLI::Option* AddChoice(CLI::App& app, const std::string& flag, Target& target,
                       const Spellings<Enum>& spellings, const std::string& help) {
  const std::string names = absl::StrJoin(
      spellings, "|", [](std::string* out, const auto& entry) { out->append(entry.first); });
  const auto read = [=, &target](const std::string& text) {
    if (!spellings.contains(text))
      throw CLI::ValidationError(flag + " " + text, "must be " + names);
    target = spellings.at(text);
  };
  return app.add_option_function<std::string>(flag, read, help)->type_name(names);
}

// Returns false if help or the version was asked for, and has been printed. What is wrong with the
// arguments is INVALID_ARGUMENT, with a suggestion for a flag or a subcommand that does not exist.
absl::StatusOr<bool> ParseCommandLine(CLI::App& app, std::vector<std::string> arguments);

}  // namespace tessera
