#include "server/requests/prompts.h"

#include <array>

#include "server/requests/checks.h"

namespace tessera::server {

absl::Status ResolvePrompts(v1::GenerateRequest& request, const v1::ModelInfo& /*model*/) {
  if (request.prompt_syntax().empty()) request.set_prompt_syntax("plain");
  return CheckChoice("prompt_syntax", request.prompt_syntax(), std::array{"plain", "webui"});
}

}  // namespace tessera::server
