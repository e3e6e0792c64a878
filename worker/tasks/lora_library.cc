#include "worker/tasks/lora_library.h"

#include <algorithm>
#include <functional>
#include <set>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "worker/weights/model_error.h"

namespace tessera::tasks {
namespace {

namespace fs = std::filesystem;

// One for SDXL may hold some hundred megabytes of device memory.
constexpr size_t kRecentStacks = 4;

}  // namespace

fs::path LoraLibrary::FileOf(const std::string& name) const {
  std::error_code none;
  const fs::path in_folder = folder_ / name / "pytorch_lora_weights.safetensors";
  return fs::exists(in_folder, none) ? in_folder : folder_ / (name + ".safetensors");
}

std::vector<std::string> LoraLibrary::Names() const {
  std::set<std::string> names;
  std::error_code none;
  for (const auto& entry : fs::directory_iterator(folder_, none)) {
    const fs::path& path = entry.path();
    const std::string name = path.extension() == ".safetensors" ? path.stem() : path.filename();
    if (!name.starts_with('.') && fs::exists(FileOf(name), none)) names.insert(name);
  }
  return {names.begin(), names.end()};
}

absl::StatusOr<LoraStack> LoraLibrary::Stack(const std::vector<LoraUse>& uses) try {
  std::string key;
  for (const auto& [name, scale] : uses) {
    std::error_code missing;
    const uintmax_t bytes = fs::file_size(FileOf(name), missing);
    if (missing) {
      constexpr size_t kListedBytes = 300;  // A status travels in a header.
      return absl::InvalidArgumentError(absl::StrCat("lora ", name, ": there is none of that name; there are: ",
                                                     absl::StrJoin(Names(), ", ").substr(0, kListedBytes)));
    }
    absl::StrAppend(&key, name, "/", bytes, "/", fs::last_write_time(FileOf(name), missing).time_since_epoch().count(), "/", scale, "/");
  }
  if (const auto known = std::ranges::find(recent_, key, &std::pair<std::string, LoraStack>::first); known != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, known);
    return known->second;
  }

  LoraStack stack;
  std::string contents;
  for (const auto& [name, scale] : uses) {
    const weights::Lora lora = targets_.Read(FileOf(name));
    absl::StrAppend(&contents, lora.digest, "/", scale, "/");
    for (const auto& [component, layers] : lora.components) {
      stack.adapters.try_emplace(component, std::make_shared<nn::Adapter>()).first->second->Add(layers, scale);
    }
  }
  stack.digest = static_cast<int64_t>(std::hash<std::string>()(contents) | 1);
  recent_.emplace_front(key, stack);
  if (recent_.size() > kRecentStacks) recent_.pop_back();
  return stack;
} catch (const weights::ModelError& error) {
  constexpr size_t kQuotedBytes = 600;
  const std::string cause = absl::StrReplaceAll(error.what(), {{(folder_ / "").string(), ""}});
  return absl::InvalidArgumentError("lora " + cause.substr(0, kQuotedBytes));
}

}  // namespace tessera::tasks
