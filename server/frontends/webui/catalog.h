// The lists that a web UI's clients read on connecting, and png-info.
#pragma once

#include <functional>
#include <string>

#include <absl/status/statusor.h>
#include <nlohmann/json.hpp>

#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// Each is null for a path that is not such a list. The first are the same on every server.
const nlohmann::json* FixedListAt(const std::string& path);
std::function<nlohmann::json(const v1::ModelInfo&)> ModelListAt(const std::string& path);
std::function<nlohmann::json(const v1::AdapterList&)> AdapterListAt(const std::string& path);

absl::StatusOr<std::string> PngInfoJson(const std::string& body);

}  // namespace tessera::server
