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

template <typename Value, typename Make>
const Value& RecentOrMade(std::list<std::pair<std::string, Value>>& recent, size_t capacity,
                          const std::string& key, const Make& make) {
  const auto known = std::ranges::find(recent, key, &std::pair<std::string, Value>::first);
  if (known != recent.end()) {
    recent.splice(recent.begin(), recent, known);
  } else {
    recent.emplace_front(key, make());
    if (recent.size() > capacity) recent.pop_back();
  }
  return recent.front().second;
}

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

absl::StatusOr<LoraStack> LoraLibrary::Stack(const std::vector<LoraUse>& uses) try {
  std::vector<std::string> file_keys;
  std::string key;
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
    file_keys.push_back(absl::StrCat(name, "/", bytes, "/", changed));
    absl::StrAppend(&key, file_keys.back(), "/", scale, "/");
  }
  return RecentOrMade(stacks_, kRecentStacks, key, [&] {
    LoraStack stack;
    std::string contents;
    for (size_t i = 0; i < uses.size(); ++i) {
      const weights::Lora& lora = RecentOrMade(files_, kRecentFiles, file_keys[i],
                                               [&] { return targets_.Read(Find(uses[i].name)); });
      absl::StrAppend(&contents, lora.digest, "/", uses[i].scale, "/");
      for (const auto& [component, layers] : lora.components) {
        stack.adapters.try_emplace(component, std::make_shared<nn::Adapter>())
            .first->second->Add(layers, uses[i].scale);
      }
    }
    stack.digest = static_cast<int64_t>(std::hash<std::string>()(contents) | 1);
    return stack;
  });
} catch (const weights::ModelError& error) {
  constexpr size_t kQuotedBytes = 600;
  const std::string cause = absl::StrReplaceAll(error.what(), {{(folder_ / "").string(), ""}});
  return absl::InvalidArgumentError("lora " + cause.substr(0, kQuotedBytes));
}

}  // namespace tessera::tasks
