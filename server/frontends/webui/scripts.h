#pragma once

#include <string>
#include <vector>

#include "server/frontends/webui/json_fields.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// What a ControlNet unit may have as its model.
std::vector<std::string> UnitModels(const v1::ModelInfo& model);

// Adds the ControlNet units of `alwayson_scripts` to a request that has its image and its hires
// fix, and refuses any other script that is switched on.
void ReadScripts(const JsonFields& fields, const v1::ModelInfo& model,
                 v1::GenerateRequest& request);

}  // namespace tessera::server
