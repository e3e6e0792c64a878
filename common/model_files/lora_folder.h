// How LoRAs lie in --lora-dir: as NAME.safetensors, or as a folder NAME that diffusers or PEFT has
// saved. NAME may have subfolders, as in "styles/ink". Links are followed, and what begins with a
// dot is hidden.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

namespace tessera {

// Sorted. A folder that links give several paths is listed once, by its own path if it has one.
std::vector<std::string> ListLoras(const std::filesystem::path& folder);

// Whether a request may give this name. One that may cannot lead out of the folder.
bool IsLoraName(const std::string& name);

// The file that a request means. Its name may have the extension, and backslashes for slashes. If
// only one LoRA then fits, it may also differ as LooseName allows, or leave out all subfolders.
// An error is INVALID_ARGUMENT and fit for a client, since it does not show where `folder` is.
absl::StatusOr<std::filesystem::path> FindLora(const std::filesystem::path& folder,
                                               const std::string& name);

// Where the configuration belongs, if `file` has the name that PEFT gives its weights.
std::optional<std::filesystem::path> PeftConfigOf(const std::filesystem::path& file);

}  // namespace tessera
