// A web UI's options, as /sdapi/v1/options and `override_settings` set them. Only those that could
// change a result are known. The hundreds that concern its page and its folders are dropped.
#pragma once

#include <string>

#include "server/frontends/webui/json_fields.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// Every known option, with `changes` made. The checkpoint is `model` unless they have one.
nlohmann::json OptionsWith(const nlohmann::json& changes, const std::string& model);

// The changes that `given` makes, which are few and short. Refuses what no request could have. The
// checkpoint is not among them, since it has to be looked up.
nlohmann::json ReadOptionChanges(const JsonFields& given);

// Whether the scheduler adds noise at each step, so that a web UI's eta applies to it.
bool IsAncestral(const std::string& scheduler);

// Refuses an option that would change this request's image and is not implemented.
void CheckOptionsFor(const v1::GenerateRequest& request, const JsonFields& options);

}  // namespace tessera::server
