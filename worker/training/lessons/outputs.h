// What a run leaves as --out. It appears whole or not at all, and takes the place of nothing but an
// earlier LoRA of this program's.
#pragma once

#include <filesystem>
#include <functional>

#include "worker/training/options.h"
#include "worker/weights/safetensors.h"

namespace tessera::training {

// Throws now, and not after the training, if --out or --checkpoint cannot be written. Makes the
// folders that they go in.
void PrepareOutputs(const Options& options);

void WriteLora(const std::filesystem::path& file, const weights::TensorMap& factors);

// Has `fill` write into a draft, which then becomes `folder`.
void WriteFolder(const std::filesystem::path& folder,
                 const std::function<void(const std::filesystem::path& draft)>& fill);
// Copies the configuration and tokenizer files that lie in `from` itself, and perhaps its weights.
void CopyModelFiles(const std::filesystem::path& from, const std::filesystem::path& to,
                    bool with_weights);
void WriteModelWeights(const std::filesystem::path& file, const weights::TensorMap& tensors);

}  // namespace tessera::training
