#include "server/frontends/http/field_reader.h"

#include <nlohmann/json.hpp>

#include "server/frontends/http/field_names.h"

namespace tessera::server {

absl::StatusOr<FormFields> FieldsOfJson(const std::string& text,
                                        const google::protobuf::Descriptor& type) {
  nlohmann::json object;
  try {
    object = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    constexpr size_t kLongestReason = 200;
    return Invalid("the body is not JSON: ",
                   OneLine(std::string(error.what()).substr(0, kLongestReason)));
  }
  if (!object.is_object()) return Invalid("the body must be a JSON object");
  FormFields fields;
  for (const auto& [name, value] : object.items()) {
    const google::protobuf::FieldDescriptor* field = type.FindFieldByName(name);
    const bool is_plain =
        field != nullptr && !field->is_repeated() && field->message_type() == nullptr;
    if (value.is_structured() && is_plain)
      return Invalid("parameter ", Quoted(name), ": must not be a list or an object");
    if (!value.is_null())
      fields.emplace(name, value.is_string() ? value.get<std::string>() : value.dump());
  }
  return fields;
}

std::vector<std::string> FieldReader::NamesStartingWith(const std::string& prefix) const {
  std::vector<std::string> names;
  for (auto field = fields_.lower_bound(prefix);
       field != fields_.end() && field->first.starts_with(prefix);
       field = fields_.upper_bound(field->first)) {
    names.push_back(field->first);
  }
  return names;
}

absl::Status FieldReader::Finish() const {
  if (fields_.empty() || !status_.ok()) return status_;
  const std::string& name = fields_.begin()->first;
  return Invalid("unknown parameter ", Quoted(name),
                 SuggestField(name.substr(0, name.find('[')), expected_));
}

}  // namespace tessera::server
