// The files of an edit, and what they mean to a model.
#pragma once

#include <absl/status/status.h>

#include "server/frontends/http/field_reader.h"
#include "server/frontends/openai/images_request.h"

namespace tessera::server {

// Takes the files, which must be the last of `fields`, and finishes those. One image becomes
// `request.image`, and several its first references. Slow, since OpenAI's masks are transparent
// where ours are white, and have to be redrawn.
absl::Status ReadEditFiles(FieldReader& fields, ImagesOptions& options,
                           v1::GenerateRequest& request);

// Makes a lone image a reference if that is how the model edits, and otherwise gives a large photo
// a size that the model was made for.
absl::Status FitEdit(const v1::ModelInfo& model, const ImagesOptions& options,
                     v1::GenerateRequest& request);

}  // namespace tessera::server
