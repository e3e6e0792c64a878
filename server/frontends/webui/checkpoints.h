// The server's models as a web UI's checkpoints. A model's name is its title.
#pragma once

#include <string>

#include <absl/status/statusor.h>
#include <nlohmann/json.hpp>

#include "server/frontends/http/model_choice.h"
#include "server/frontends/webui/json_fields.h"

namespace tessera::server {

// Among a caller's option changes it is a model's exact name, and absent for the default.
inline constexpr char kCheckpointOption[] = "sd_model_checkpoint";

// The reply of sd-models. Of the models that are known to make no images, it has only the default.
nlohmann::json CheckpointList(const v1::ModelList& models);

// The title in that field, or nothing. It is short.
std::string CheckpointTitleIn(const JsonFields& fields, const std::string& name);

// The listed model that a title in that field stands for. Empty for one that asks for nothing, such
// as "None".
absl::StatusOr<std::string> CheckpointTitled(const std::string& field, const std::string& title,
                                             const v1::ModelList& models);

// For the model of a txt2img or img2img body, from a caller whose own is `current`. The result has
// the list of models if the body has a title anywhere.
absl::StatusOr<ModelQuery> CheckpointQuery(const nlohmann::json& body, const std::string& current);

}  // namespace tessera::server
