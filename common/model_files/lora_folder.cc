#include "common/model_files/lora_folder.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "common/base/text.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr absl::string_view kLoraExtension = ".safetensors";
constexpr const char* kPeftWeights = "adapter_model.safetensors";

using LoraFiles = std::map<std::string, fs::path>;  // By name.

std::string WithSlashes(const std::string& name) {
  return absl::StrReplaceAll(name, {{"\\", "/"}});
}

std::string WithoutLoraExtension(const std::string& name) {
  return absl::EndsWithIgnoreCase(name, kLoraExtension)
             ? name.substr(0, name.size() - kLoraExtension.size())
             : name;
}

std::string WithoutSubfolders(const std::string& name) { return name.substr(name.rfind('/') + 1); }

// The weights in a folder that diffusers or PEFT has saved.
std::optional<fs::path> SavedLoraIn(const fs::path& folder) {
  std::error_code none;
  for (const char* file : {"pytorch_lora_weights.safetensors", kPeftWeights}) {
    if (fs::is_regular_file(folder / file, none)) return folder / file;
  }
  return std::nullopt;
}

LoraFiles WalkLoras(const fs::path& root) {
  std::error_code none;
  // A link to a folder above the root would lead back to it, by way of all its neighbours.
  std::set<fs::path> entered;
  for (fs::path inner = fs::canonical(root, none); inner.has_relative_path();) {
    inner = inner.parent_path();
    entered.insert(inner);
  }
  LoraFiles files;
  // Links wait at the back, so that a folder is first reached by its own path.
  for (std::deque<std::string> pending = {""}; !pending.empty();) {
    const std::string subfolder = std::move(pending.front());
    pending.pop_front();
    const fs::path folder = root / subfolder;
    if (root.empty() || !entered.insert(fs::canonical(folder, none)).second) continue;
    const std::optional<fs::path> saved = subfolder.empty() ? std::nullopt : SavedLoraIn(folder);
    if (saved) files[subfolder] = *saved;

    std::set<fs::directory_entry> entries;  // In one order on every host.
    for (fs::directory_iterator entry(folder, none), end; entry != end; entry.increment(none))
      entries.insert(*entry);
    for (const fs::directory_entry& entry : entries) {
      const std::string name = subfolder / entry.path().filename();
      if (!IsLoraName(name)) continue;
      if (entry.is_directory(none)) {
        pending.insert(entry.is_symlink(none) ? pending.end() : pending.begin(), name);
      } else if (const std::string stem = WithoutLoraExtension(name);
                 stem != name && entry.is_regular_file(none) && entry.path() != saved) {
        files.try_emplace(stem, entry.path());
      }
    }
  }
  return files;
}

std::vector<std::string> NamesOfLoras(const LoraFiles& files) {
  std::vector<std::string> names;
  names.reserve(files.size());
  for (const auto& [name, file] : files) names.push_back(name);
  return names;
}

// Those that fit `name` in the closest way that any does. Links to one file count once.
LoraFiles LorasLike(const std::string& name, const LoraFiles& files) {
  using Form = std::string (*)(const std::string&);
  const bool is_bare = !absl::StrContains(name, '/');
  const Form loose = [](const std::string& any) { return LooseName(WithSlashes(any)); };
  const Form bare = WithoutSubfolders;
  const Form loose_bare = [](const std::string& any) { return LooseName(WithoutSubfolders(any)); };
  LoraFiles alike;
  for (const Form form : {loose, bare, loose_bare}) {
    const std::string wanted = form(name);
    std::set<fs::path> targets;
    std::error_code none;
    for (const auto& [other, file] : files) {
      if (form(other) == wanted && targets.insert(fs::canonical(file, none)).second)
        alike.emplace(other, file);
    }
    if (!alike.empty() || !is_bare) break;
  }
  return alike;
}

std::string SomeOfLoras(const LoraFiles& files) {
  constexpr size_t kListedBytes = 300;  // A status travels in a header.
  const std::string all = absl::StrJoin(NamesOfLoras(files), ", ");
  return all.size() <= kListedBytes ? all : AsUtf8(all.substr(0, kListedBytes)) + "...";
}

std::string SuggestLora(const std::string& name, const LoraFiles& files) {
  std::vector<std::string> names = NamesOfLoras(files);
  if (std::string near = DidYouMean(name, names); !near.empty()) return near;
  std::ranges::transform(names, names.begin(), WithoutSubfolders);
  return DidYouMean(WithoutSubfolders(name), names);
}

}  // namespace

std::vector<std::string> ListLoras(const fs::path& folder) {
  return NamesOfLoras(WalkLoras(folder));
}

bool IsLoraName(const std::string& name) {
  constexpr size_t kLongestName = 512;
  if (name.size() > kLongestName || OneLine(name) != name) return false;
  const std::string path = "/" + WithSlashes(name) + "/";
  const bool has_drive = absl::ascii_isalpha(path[1]) && path.compare(2, 2, ":/") == 0;
  return !has_drive && !absl::StrContains(path, "//") && !absl::StrContains(path, "/.");
}

absl::StatusOr<fs::path> FindLora(const fs::path& folder, const std::string& name) {
  const auto refuse = [&](const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat("lora ", OneLine(name), ": ", words...));
  };
  if (!IsLoraName(name)) return refuse("must be the name of a file in --lora-dir, or below it");
  const std::string given = WithSlashes(name);
  const std::string stem = WithoutLoraExtension(given);
  if (std::optional<fs::path> saved = SavedLoraIn(folder / given)) return *std::move(saved);
  std::error_code none;
  for (const std::string& each : {given, stem}) {
    fs::path file = folder / absl::StrCat(each, kLoraExtension);
    if (fs::is_regular_file(file, none)) return file;
  }

  const LoraFiles files = WalkLoras(folder);
  const LoraFiles alike = LorasLike(stem, files);
  if (alike.size() == 1) return alike.begin()->second;
  if (!alike.empty()) return refuse("several have that name; give one of: ", SomeOfLoras(alike));
  return refuse("there is none of that name", SuggestLora(stem, files),
                "; there are: ", files.empty() ? "none" : SomeOfLoras(files));
}

std::optional<fs::path> PeftConfigOf(const fs::path& file) {
  if (file.filename() != kPeftWeights) return std::nullopt;
  return file.parent_path() / "adapter_config.json";
}

}  // namespace tessera
