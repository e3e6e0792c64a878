#pragma once

#include <vector>

#include "client/cli/commands.h"
#include "client/cli/prompts_file.h"
#include "client/cli/saving.h"

namespace tessera::cli {

// Makes `request` once for each prompt, `concurrency` at a time, under one progress bar. Pictures
// are numbered through all the prompts, and that number is added to the request's seed.
//
// Overload is waited out. A prompt that fails is reported with its line and the others go on,
// unless the server is lost or refuses the key: then no more are started.
absl::Status RunPromptBatch(const Client::Options& connection, const v1::GenerateRequest& request,
                            const std::vector<Prompt>& prompts, const Destination& destination,
                            const GenerateOptions& options);

}  // namespace tessera::cli
