// Statuses as HTTP replies, in the shape of OpenAI's errors.
#pragma once

#include <string>

#include <absl/status/status.h>

#include "common/net/server/http_message.h"

namespace tessera {

// For where HTTP has a more exact status than the one that the code implies.
absl::Status WithHttpStatus(int http_status, absl::Status status);
// Names the request's field that is at fault.
absl::Status WithParam(const std::string& field, absl::Status status);

HttpHead JsonHead();
HttpHead ErrorHead(const absl::Status& status);
// {"error": {"message", "type", "param", "code"}}, on one line.
std::string ErrorJson(const absl::Status& status);

}  // namespace tessera
