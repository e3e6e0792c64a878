// The server's models, as OpenAI's API names and lists them.
#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>

#include "server/frontends/http/model_choice.h"

namespace tessera::server {

bool NamesDallE(const std::string& given);

// The served model of that name, in any letter case, or NOT_FOUND. No name is the default model,
// and so are those of OpenAI's own, which many tools cannot change, unless the server has one so
// named.
absl::StatusOr<std::string> OpenAiModelNamed(const std::string& given, const v1::ModelList& models);
ModelQuery OpenAiModelQuery(const std::string& given);

// `created` is in seconds since 1970.
std::string ModelJson(const std::string& name, int64_t created);
std::string ModelListJson(const v1::ModelList& models, int64_t created);

}  // namespace tessera::server
