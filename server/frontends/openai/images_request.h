// Requests of OpenAI's Images API, as GenerateRequests.
#pragma once

#include <array>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "common/base/extent.h"
#include "common/net/server/http_message.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// They choose among OpenAI's services, and tools send them unasked.
inline constexpr std::array kIgnoredImagesFields = {
    "complexity",        "input_fidelity", "moderation", "quality",
    "safety_identifier", "store",          "style",      "user"};

// Whether this API takes that field of GenerateRequest under the same name.
bool IsExtraImagesField(const std::string& name);

// What such a request says beside its GenerateRequest.
struct ImagesOptions {
  bool is_edit = false;
  bool has_mask = false;  // Of its own, and not from the image's transparency.
  bool has_several_images = false;
  Extent image_size;  // Of a lone image, if that is to decide the size.
  bool is_stream = false;
  bool wants_urls = false;
  int partial_images = 0;
  std::vector<std::string> approximations;
};

// Checks only what validation cannot. Slow for an edit, whose mask it redraws. The request's
// `model` is as it was given: see OpenAiModelNamed.
absl::Status ReadImagesRequest(HttpBody body, ImagesOptions& options, v1::GenerateRequest& request);

// Makes it a request for that model, unless that makes no images: names it, fits an edit to it (see
// FitEdit), notes its approximations, and spreads the partial images over the steps.
absl::Status FitToModel(const v1::ModelInfo& model, ImagesOptions& options,
                        v1::GenerateRequest& request);

// Gives the field that an error starts with the name that it has in this API.
absl::Status InImagesTerms(const absl::Status& status);

}  // namespace tessera::server
