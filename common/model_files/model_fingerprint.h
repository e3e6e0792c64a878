#pragma once

#include <filesystem>
#include <string>

#include <absl/status/statusor.h>

#include "common/model_files/model_files.h"

namespace tessera {

// Tells copies of a model, a folder or a single file, from other models, fine-tuned ones included,
// without reading all of it: a digest of its configuration and tokenizer files, and of samples of
// its weights.
absl::StatusOr<std::string> ModelFingerprint(const std::filesystem::path& model);

// Changes when the model or its VAE is written to or replaced. It reads no file, and never fails.
std::string ModelStamp(const ModelFiles& files);

// The same samples as ModelFingerprint's, of all that `files` names, as a line for each file. It
// turns away a worker with another model before that has loaded anything; ServedFiles then compares
// every byte. Of the models beside the default it has only the names, so that damage to one stops
// nobody.
absl::StatusOr<std::string> ModelManifest(const ModelFiles& files);
// The flag and the file of a line that only one of two manifests has.
std::string FirstDifference(const std::string& manifest, const std::string& other);

}  // namespace tessera
