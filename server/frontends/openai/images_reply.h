// Replies in the shapes of OpenAI's API.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "server/frontends/openai/images_request.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// Takes one request's messages in order, and returns what each adds to the reply's body.
std::function<std::string(const v1::GenerateResponse&)> ImagesRenderer(const ImagesOptions& options,
                                                                       int count);

// `created` is in seconds since 1970.
std::string ModelJson(const v1::ModelInfo& model, int64_t created);
std::string ModelListJson(const v1::ModelInfo& model, int64_t created);

}  // namespace tessera::server
