#pragma once

#include <string>

namespace tessera::server {

// OpenAPI 3.1, as JSON, for the routes under /api and /v1, the metrics and the probes.
std::string OpenApiDocument();

}  // namespace tessera::server
