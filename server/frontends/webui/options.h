// A web UI's options, as /sdapi/v1/options and `override_settings` set them. Only those that could
// change a result are known. The hundreds that concern its page and its folders are dropped.
#pragma once

#include <string>

#include "server/frontends/webui/json_fields.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// The served model among a web UI's checkpoints. No other code of this frontend names it.
std::string CheckpointTitle(const v1::ModelInfo& model);
bool NamesCheckpoint(const std::string& given, const v1::ModelInfo& model);

// Every known option, with `changes` made.
nlohmann::json OptionsWith(const nlohmann::json& changes, const v1::ModelInfo& model);

// The changes that `given` makes, which are few and short. Refuses what no request could have.
nlohmann::json ReadOptionChanges(const JsonFields& given, const v1::ModelInfo& model);

// Whether the scheduler adds noise at each step, so that a web UI's eta applies to it.
bool IsAncestral(const std::string& scheduler);

// Refuses an option that would change this request's image and is not implemented.
void CheckOptionsFor(const v1::GenerateRequest& request, const JsonFields& options);

}  // namespace tessera::server
