// Protobuf's JSON mapping, as the routes under /api use it.
#pragma once

#include <string>

#include <absl/status/status.h>
#include <google/protobuf/message.h>

#include "common/net/server/http_message.h"

namespace tessera::server {

// On one line, with names in lowerCamelCase and with the fields that are at their defaults.
std::string ToJson(const google::protobuf::Message& message);

// An unknown field is INVALID_ARGUMENT.
absl::Status FromJson(const HttpBody& body, google::protobuf::Message& message);

}  // namespace tessera::server
