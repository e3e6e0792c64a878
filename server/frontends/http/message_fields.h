#pragma once

#include <functional>
#include <string>
#include <vector>

#include <google/protobuf/message.h>

#include "server/frontends/http/field_reader.h"

namespace tessera::server {

// Takes from `fields` each of the message's own fields that `is_wanted`, by its name in the .proto,
// so that a frontend has a new one without a change. A list is in Protobuf's JSON, or in a form's
// brackets: `references[]`, `loras[][name]` or `loras[0][name]`. A file there is as it is, or in
// base64.
void ReadMessageFields(FieldReader& fields,
                       const std::function<bool(const std::string& name)>& is_wanted,
                       google::protobuf::Message& message);

// The names that it takes beside the enumerators' own, in their order: "high" for PRIORITY_HIGH.
std::vector<std::string> ShortNames(const google::protobuf::EnumDescriptor& type);

}  // namespace tessera::server
