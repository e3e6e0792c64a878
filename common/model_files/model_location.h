#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <absl/status/statusor.h>

namespace tessera {

// An existing path as it is; otherwise the snapshot of ORG/NAME's main branch in the Hugging Face
// cache. Never uses the network: the error, which starts with `name_or_path` and a colon, gives the
// command that downloads it, with `fetch_flags` if only a part is wanted.
absl::StatusOr<std::filesystem::path> LocateModel(const std::string& name_or_path,
                                                  const std::string& fetch_flags = "");

// NAME.yaml or NAME.yml beside the single file NAME.safetensors, where web UIs keep its original
// configuration.
std::optional<std::filesystem::path> YamlBeside(const std::filesystem::path& model);

// ORG/NAME, if `path` lies in one of its snapshots.
std::optional<std::string> CachedRepositoryOf(const std::filesystem::path& path);

}  // namespace tessera
