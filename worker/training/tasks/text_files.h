// A GPT-2 that is being trained, from its files or from nothing, and back to transformers' files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "worker/models/gpt2/text_model.h"
#include "worker/training/options.h"
#include "worker/training/tasks/outputs.h"
#include "worker/weights/safetensors.h"

namespace tessera::training {

// That of --model, or a new one with its tokenizer. With no --model there is no tokenizer: each
// byte is a token, and an end token follows them.
models::TextModel OpenOrMakeGpt2(const Options& options);

std::vector<int64_t> TokensOf(const models::TextModel& model, const std::string& text);

// The configuration and the tokenizer of --model, if there is one.
FileCopies CopiedGpt2Files(const Options& options, const models::TextModel& model);

// Writes --out. `learned` has the network's own names.
void WriteGpt2(const Options& options, const models::TextModel& model,
               const weights::TensorMap& learned);

}  // namespace tessera::training
