#pragma once

#include <functional>
#include <string>

#include <google/protobuf/message.h>

#include "server/frontends/http/field_reader.h"

namespace tessera::server {

// Takes from `fields` each of the message's own fields that `is_wanted`, by its name in the .proto,
// so that a frontend has a new one without a change. Lists and messages are in Protobuf's JSON, and
// an enumerator may go without its type's name, as "high" for PRIORITY_HIGH.
void ReadMessageFields(FieldReader& fields,
                       const std::function<bool(const std::string& name)>& is_wanted,
                       google::protobuf::Message& message);

}  // namespace tessera::server
