// Protobuf's JSON mapping, as the routes under /api use it.
#pragma once

#include <string>

#include <absl/status/status.h>
#include <absl/strings/string_view.h>
#include <google/protobuf/message.h>

#include "common/net/server/http_message.h"

namespace tessera::server {

// On one line, with names in lowerCamelCase and with the fields that are at their defaults.
std::string ToJson(const google::protobuf::Message& message);

// An unknown field is INVALID_ARGUMENT, with a suggestion. The text must have passed JsonOutline.
absl::Status ParseJson(absl::string_view json, google::protobuf::Message& message);
// The same, with an error that says what the body should be.
absl::Status FromJson(const HttpBody& body, google::protobuf::Message& message);

}  // namespace tessera::server
