// Bodies of txt2img and img2img, as GenerateRequests.
#pragma once

#include <string>
#include <vector>

#include <absl/status/status.h>
#include <nlohmann/json.hpp>

#include "server/frontends/http/model_choice.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// What such a body says beside its request.
struct WebUiExtras {
  bool sends_images = true;
  nlohmann::json parameters = nlohmann::json::object();  // Its plain fields, for the reply.
  nlohmann::json info = nlohmann::json::object();        // What is known of the reply's `info`.
  nlohmann::json lasting_changes = nlohmann::json::object();  // To the caller's options.
  std::vector<std::string> warnings;
};

// `option_changes` are the caller's, `chosen` is the answer to the body's CheckpointQuery, and
// `refiner` is the path of the server's --refiner. Checks only what validation cannot. Slow for
// img2img, whose mask it may redraw.
absl::Status ReadWebUiRequest(const nlohmann::json& body, bool is_img2img,
                              nlohmann::json option_changes, const ChosenModel& chosen,
                              const std::string& refiner, v1::GenerateRequest& request,
                              WebUiExtras& extras);

// Gives the field that an error starts with the name that it has in this API.
absl::Status InWebUiTerms(const absl::Status& status);

}  // namespace tessera::server
