#pragma once

#include <nlohmann/json.hpp>

namespace tessera::server {

// The OpenAPI components of the routes under /v1, by name.
nlohmann::json ImagesSchemas();

}  // namespace tessera::server
