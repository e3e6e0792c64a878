#include "server/frontends/http/field_reader.h"

#include <nlohmann/json.hpp>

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
    const bool is_json =
        field != nullptr && (field->is_repeated() || field->message_type() != nullptr);
    if (value.is_structured() && !is_json)
      return Invalid("parameter ", Quoted(name), ": must not be a list or an object");
    if (!value.is_null())
      fields.emplace(name, value.is_string() ? value.get<std::string>() : value.dump());
  }
  return fields;
}

}  // namespace tessera::server
