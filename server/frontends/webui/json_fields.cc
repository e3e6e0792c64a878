#include "server/frontends/webui/json_fields.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include "server/requests/checks.h"

namespace tessera::server {

absl::StatusOr<nlohmann::json> ParseJsonObject(const std::string& text) {
  nlohmann::json object = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) return Invalid("the body must be a JSON object");
  return object;
}

bool IsOff(const nlohmann::json& value) {
  if (value.is_structured()) return std::all_of(value.begin(), value.end(), IsOff);
  if (!value.is_string()) return value.is_null() || value == nlohmann::json(false) || value == 0;
  const auto& text = value.get_ref<const std::string&>();
  return text.empty() || text == "0" || absl::EqualsIgnoreCase(text, "none") ||
         absl::EqualsIgnoreCase(text, "false");
}

JsonFields::JsonFields(const nlohmann::json& object, absl::Status& status, std::string prefix)
    : object_(object), status_(status), prefix_(std::move(prefix)) {}

const nlohmann::json& JsonFields::operator[](const std::string& name) const {
  static const nlohmann::json kAbsent;
  const auto member = object_.find(name);
  return member == object_.end() ? kAbsent : *member;
}

JsonFields JsonFields::Within(const std::string& name, const nlohmann::json& object) const {
  if (!object.is_null() && !object.is_object())
    Check(Invalid(prefix_, name, ": must be an object"));
  return {object, status_, absl::StrCat(prefix_, name, ".")};
}

std::string JsonFields::Text(const std::string& name) const {
  const nlohmann::json& value = (*this)[name];
  if (value.is_string()) return value.get<std::string>();
  if (value.is_structured()) Refuse(name, "must be a text");
  return value.is_number() ? value.dump() : "";
}

std::optional<double> JsonFields::Number(const std::string& name) const {
  constexpr double kLargest = 1e30;  // A float holds it.
  const nlohmann::json& value = (*this)[name];
  if (value.is_null()) return std::nullopt;
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  double number = value.is_number() ? value.get<double>() : 0;
  if ((value.is_number() || absl::SimpleAtod(Text(name), &number)) && std::abs(number) < kLargest)
    return number;
  Refuse(name, "must be a number");
  return std::nullopt;
}

std::optional<int32_t> JsonFields::Whole(const std::string& name) const {
  const std::optional<double> number = Number(name);
  if (!number) return std::nullopt;
  if (std::abs(*number) < 1e9) return static_cast<int32_t>(*number);
  Refuse(name, "must be a whole number of up to 9 digits");
  return std::nullopt;
}

bool JsonFields::Flag(const std::string& name, bool fallback) const {
  const nlohmann::json& value = (*this)[name];
  return value.is_null() ? fallback : !IsOff(value);
}

std::string JsonFields::File(const std::string& name, const nlohmann::json& value) const {
  std::string bytes;
  if (value.is_null()) return bytes;
  absl::string_view text = value.is_string() ? value.get_ref<const std::string&>().c_str() : "?";
  if (absl::StartsWith(text, "data:")) text.remove_prefix(text.find(',') + 1);
  if (absl::Base64Unescape(text, &bytes)) return bytes;
  Check(Invalid(prefix_, name, ": must be a file in base64, bare or as a data: URL",
                absl::StartsWith(text, "http") ? "; this server fetches nothing" : ""));
  return "";
}

void JsonFields::Refuse(const std::string& name, const std::string& why) const {
  constexpr size_t kShownBytes = 60;
  if (!status_.ok()) return;
  const std::string shown = (*this)[name].dump().substr(0, kShownBytes);
  status_ = Invalid(prefix_, name, " ", OneLine(shown), ": ", why);
}

void JsonFields::RefuseIfOn(const std::string& name, const std::string& why) const {
  if (!IsOff((*this)[name])) Refuse(name, why);
}

}  // namespace tessera::server
