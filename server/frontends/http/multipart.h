#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "common/net/server/http_message.h"

namespace tessera::server {

// The parts of a multipart/form-data body (RFC 7578), by name.
absl::StatusOr<FormFields> FieldsOfMultipart(const std::string& content_type, std::string text);

}  // namespace tessera::server
