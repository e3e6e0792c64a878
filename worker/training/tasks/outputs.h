// What a run leaves as --out. It appears whole or not at all, and takes the place of nothing but,
// with --overwrite, an earlier LoRA of this program's.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "worker/training/options.h"
#include "worker/weights/safetensors.h"

namespace tessera::training {

// Throws now, and not after the training, if --out or --checkpoint cannot be written. Makes the
// folders that they go in.
void PrepareOutputs(const Options& options);

void WriteLora(const Options& options, const weights::TensorMap& factors);

// Each file's source, by its place in the new folder.
using FileCopies = std::map<std::filesystem::path, std::filesystem::path>;
// The configuration and tokenizer files that lie in `model / part` itself, and perhaps its weights.
FileCopies ModelFilesIn(const std::filesystem::path& model, const std::filesystem::path& part,
                        bool with_weights);

// Makes the copies in a draft and has `fill` write the rest, with the functions below. The draft
// then becomes `folder`.
void WriteFolder(const std::filesystem::path& folder, const FileCopies& copies,
                 const std::function<void(const std::filesystem::path& draft)>& fill);
void WriteModelText(const std::filesystem::path& file, const std::string& text);
void WriteModelWeights(const std::filesystem::path& file, const weights::TensorMap& tensors);

}  // namespace tessera::training
