// What a request's two prompts ask for, as far as that is known without a tokenizer.
#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "tessera/worker/v1/worker.pb.h"

namespace tessera {

// Of a prompt in `webui` syntax, for a model that reads it in chunks.
inline constexpr int kMaxPromptChunks = 32;

inline bool HasWebuiSyntax(const v1::GenerateRequest& request) {
  return request.prompt_syntax() == "webui";
}

// Those that the prompt's tags name, in order. INVALID_ARGUMENT, naming the field, if either prompt
// has syntax that is not implemented. A `plain` request has neither.
absl::StatusOr<std::vector<v1::Lora>> TaggedLoras(const v1::GenerateRequest& request);

// What a prompt's author may not expect of how it is read, each fit to follow the field's name.
std::vector<std::string> SyntaxWarnings(const v1::GenerateRequest& request, bool is_negative);

// An upper estimate of the chunks in the longer prompt, from 1 to kMaxPromptChunks, for SD and
// SDXL. It takes each byte for a token, and so is about four times too high for English.
int MostTextChunks(const worker::v1::JobSpec& spec);

}  // namespace tessera
