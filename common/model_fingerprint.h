#pragma once

#include <filesystem>
#include <string>

#include <absl/status/statusor.h>

namespace tessera {

// Tells copies of a model, a folder or a single file, from other models, fine-tuned ones included,
// without reading all of it: a digest of its configuration and tokenizer files, and of samples of
// its weights.
absl::StatusOr<std::string> ModelFingerprint(const std::filesystem::path& model);

}  // namespace tessera
