// Replies in the shapes of OpenAI's API.
#pragma once

#include <functional>
#include <string>

#include "server/frontends/openai/images_request.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// Takes one request's messages in order, and returns what each adds to the reply's body.
std::function<std::string(const v1::GenerateResponse&)> ImagesRenderer(const ImagesOptions& options,
                                                                       int count);

}  // namespace tessera::server
