#pragma once

#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <google/protobuf/descriptor.h>

#include "common/base/text.h"
#include "common/net/server/http_message.h"
#include "server/requests/checks.h"

namespace tessera::server {

// The members of a JSON object as a form would have them, without those that are null. A list or an
// object stays JSON, and is refused for a field of `type` that is neither.
absl::StatusOr<FormFields> FieldsOfJson(const std::string& text,
                                        const google::protobuf::Descriptor& type);

// Takes fields out one by one, and remembers the first fault.
class FieldReader {
 public:
  explicit FieldReader(FormFields fields) : fields_(std::move(fields)) {}

  void Check(const absl::Status& status) { status_.Update(status); }

  bool Has(const std::string& name) const { return fields_.contains(name); }

  // Has, for a name that may be suggested in place of an unknown one, as any that is taken may.
  bool Expects(const std::string& name) {
    expected_.push_back(name);
    return Has(name);
  }

  // Of the fields that are left, each once.
  std::vector<std::string> NamesStartingWith(const std::string& prefix) const;

  // For a field that may be repeated. The others refuse that.
  std::vector<std::string> List(const std::string& name) {
    expected_.push_back(name);
    std::vector<std::string> values;
    const auto [first, end] = fields_.equal_range(name);
    for (auto field = first; field != end; ++field) values.push_back(std::move(field->second));
    fields_.erase(first, end);
    return values;
  }

  std::optional<std::string> Bytes(const std::string& name) {
    std::vector<std::string> values = List(name);
    if (values.size() > 1)
      Check(Invalid("the form has more than one ", Quoted(name), ": give just one"));
    return values.empty() ? std::nullopt : std::optional(std::move(values[0]));
  }

  std::optional<std::string> Text(const std::string& name) {
    std::optional<std::string> text = Bytes(name);
    if (text && AsUtf8(*text) != *text) Check(Invalid(name, ": must be in UTF-8"));
    return text;
  }

  // In lower case, without spaces around it.
  std::string Word(const std::string& name, const std::string& fallback) {
    return absl::AsciiStrToLower(absl::StripAsciiWhitespace(Bytes(name).value_or(fallback)));
  }

  // The first is the default.
  std::string Choice(const std::string& name, std::initializer_list<const char*> choices) {
    std::string choice = Word(name, *choices.begin());
    Check(CheckChoice(name, choice, std::vector<std::string>(choices.begin(), choices.end())));
    return choice;
  }

  template <typename T>
  std::optional<T> Number(const std::string& name) {
    const std::optional<std::string> text = Bytes(name);
    if (!text) return std::nullopt;
    T number = 0;
    if constexpr (std::is_integral_v<T>) {
      if (absl::SimpleAtoi(*text, &number)) return number;
      Check(Invalid(name, " ", Quoted(*text), ": must be a whole number",
                    std::is_signed_v<T> ? " of up to 9 digits" : " from 0 to 2^64 - 1"));
    } else {
      if (absl::SimpleAtof(*text, &number)) return number;
      Check(Invalid(name, " ", Quoted(*text), ": must be a number"));
    }
    return std::nullopt;
  }

  // A field that has not been taken is a fault too.
  absl::Status Finish() const;

 private:
  FormFields fields_;
  std::vector<std::string> expected_;
  absl::Status status_;
};

}  // namespace tessera::server
