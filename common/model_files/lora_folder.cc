#include "common/model_files/lora_folder.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "common/base/text.h"
#include "common/model_files/folder_walk.h"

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
  LoraFiles files;
  WalkFolder(root, [&](const std::string& subfolder, const FolderEntries& entries) {
    const std::optional<fs::path> saved =
        IsLoraName(subfolder) ? SavedLoraIn(root / subfolder) : std::nullopt;
    if (saved) files[subfolder] = *saved;
    for (const fs::directory_entry& entry : entries) {
      const std::string name = subfolder / entry.path().filename();
      const std::string stem = WithoutLoraExtension(name);
      std::error_code none;
      if (stem != name && IsLoraName(name) && entry.is_regular_file(none) && entry.path() != saved)
        files.try_emplace(stem, entry.path());
    }
  });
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

std::string SomeOfLoras(const LoraFiles& files) { return SomeNames(NamesOfLoras(files)); }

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

bool IsLoraName(const std::string& name) { return IsNameInFolder(name); }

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
