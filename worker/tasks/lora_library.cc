#include "worker/tasks/lora_library.h"

#include <algorithm>
#include <functional>
#include <set>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "common/text.h"
#include "worker/weights/model_error.h"

namespace tessera::tasks {
namespace {

namespace fs = std::filesystem;

// One for SDXL may be some hundred megabytes: a file's in the host's memory, a stack's on the
// device.
constexpr size_t kRecentFiles = 16;
constexpr size_t kRecentStacks = 4;

}  // namespace

fs::path LoraLibrary::FileOf(const std::string& name) const {
  std::error_code none;
  for (const char* file : {"pytorch_lora_weights.safetensors", weights::kPeftFile}) {
    if (fs::exists(folder_ / name / file, none)) return folder_ / name / file;
  }
  return folder_ / (name + ".safetensors");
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

fs::path LoraLibrary::Find(const std::string& name) const {
  std::error_code none;
  if (fs::exists(FileOf(name), none)) return FileOf(name);
  std::vector<std::string> alike = Names();
  std::erase_if(alike,
                [&](const std::string& other) { return LooseName(other) != LooseName(name); });
  return FileOf(alike.size() == 1 ? alike[0] : name);
}

const weights::Lora& LoraLibrary::Read(const fs::path& file, const std::string& key) {
  const auto known = std::ranges::find(files_, key, &std::pair<std::string, weights::Lora>::first);
  if (known != files_.end()) {
    files_.splice(files_.begin(), files_, known);
  } else {
    files_.emplace_front(key, targets_.Read(file));
    if (files_.size() > kRecentFiles) files_.pop_back();
  }
  return files_.front().second;
}

void LoraLibrary::Keep(const LoraStack& stack) {
  stacks_.remove_if([&](const LoraStack& kept) { return kept.digest == stack.digest; });
  stacks_.push_front(stack);
  if (stacks_.size() > kRecentStacks) stacks_.pop_back();
}

absl::StatusOr<LoraStack> LoraLibrary::Stack(const std::vector<LoraUse>& uses) try {
  LoraStack stack;
  std::string contents;
  for (const auto& [name, scale] : uses) {
    std::error_code missing;
    const fs::path file = Find(name);
    const uintmax_t bytes = fs::file_size(file, missing);
    if (missing) {
      constexpr size_t kListedBytes = 300;  // A status travels in a header.
      return absl::InvalidArgumentError(
          absl::StrCat("lora ", name, ": there is none of that name; there are: ",
                       absl::StrJoin(Names(), ", ").substr(0, kListedBytes)));
    }
    const auto changed = fs::last_write_time(file, missing).time_since_epoch().count();
    const weights::Lora& lora = Read(file, absl::StrCat(name, "/", bytes, "/", changed));
    absl::StrAppend(&contents, lora.digest, "/", scale, "/");
    // This shares the factors. Nothing goes to the device before an adapter is used.
    for (const auto& [component, layers] : lora.components) {
      stack.adapters.try_emplace(component, std::make_shared<nn::Adapter>())
          .first->second->Add(layers, scale);
    }
  }
  stack.digest = static_cast<int64_t>(std::hash<std::string>()(contents) | 1);
  const auto kept = std::ranges::find(stacks_, stack.digest, &LoraStack::digest);
  return kept != stacks_.end() ? *kept : stack;
} catch (const weights::ModelError& error) {
  constexpr size_t kQuotedBytes = 600;
  const std::string cause = absl::StrReplaceAll(error.what(), {{(folder_ / "").string(), ""}});
  return absl::InvalidArgumentError("lora " + cause.substr(0, kQuotedBytes));
}

}  // namespace tessera::tasks
