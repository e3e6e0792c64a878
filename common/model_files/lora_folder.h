// How LoRAs lie in --lora-dir.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tessera {

// Sorted. NAME.safetensors, and each folder NAME as diffusers or PEFT saves one.
std::vector<std::string> ListLoras(const std::filesystem::path& folder);

// Whether a request may give this name. One that may cannot lead out of the folder.
bool IsLoraName(const std::string& name);

}  // namespace tessera
