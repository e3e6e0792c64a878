#include "common/model_files/lora_folder.h"

#include <set>

#include <absl/strings/match.h>

#include "common/base/text.h"

namespace tessera {

std::vector<std::string> ListLoras(const std::filesystem::path& folder) {
  std::set<std::string> names;
  std::error_code none;
  for (std::filesystem::directory_iterator entry(folder, none), end; entry != end;
       entry.increment(none)) {
    if (entry->path().extension() == ".safetensors") names.insert(entry->path().stem());
  }
  std::erase_if(names, [](const std::string& name) { return !IsLoraName(name); });
  return {names.begin(), names.end()};
}

bool IsLoraName(const std::string& name) {
  constexpr size_t kLongestName = 240;  // With its extension, the most that a file's can be.
  return !name.empty() && name.size() <= kLongestName && name[0] != '.' &&
         !absl::StrContains(name, '/') && OneLine(name) == name;
}

}  // namespace tessera
