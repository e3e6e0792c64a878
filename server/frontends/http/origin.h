// Guards for a server without keys, which a web site could otherwise drive through the browser of
// anyone who can reach it. Errors are PERMISSION_DENIED.
#pragma once

#include <string>

#include <absl/status/status.h>

#include "common/net/server/http_message.h"

namespace tessera::server {

// Refuses what a browser sends for another site's page.
absl::Status CheckSameOrigin(const HttpRequest& request);

// For a server on loopback. A site can point its own name there, and so become the same origin.
// This admits only the names that it cannot own: numbers, localhost, and `own_host`.
absl::Status CheckHost(const HttpRequest& request, const std::string& own_host);

}  // namespace tessera::server
