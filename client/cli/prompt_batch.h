#pragma once

#include <vector>

#include "client/cli/commands.h"
#include "client/cli/prompts_file.h"
#include "client/cli/saving.h"

namespace tessera::cli {

// Makes `request` once for each prompt, with that line's settings, `concurrency` at a time, under
// one progress bar. Images are numbered through all the prompts, and that number is added to the
// request's seed. Those that `destination` already has are not made again.
//
// Overload is waited out. A prompt that fails is reported with its line and the others go on,
// unless the server is lost or refuses the key, or a video's file cannot be made: then no more are
// started. Once a result cannot be written at all, those that run are cancelled too.
absl::Status RunPromptBatch(const Client::Options& connection, const v1::GenerateRequest& request,
                            const std::vector<Prompt>& prompts, Destination& destination,
                            const GenerateOptions& options);

}  // namespace tessera::cli
