#include "common/model_files/model_location.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "common/base/environment.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRepositoryFolderPrefix = "models--";

// The variables, their order and their expansion are huggingface_hub's.
fs::path HubCache() {
  Environment environment = CurrentEnvironment();
  std::vector<std::pair<std::string, std::string>> expansions;
  for (const auto& [name, value] : environment) {
    expansions.emplace_back("$" + name, value);
    expansions.emplace_back("${" + name + "}", value);
  }
  std::string cache = "~/.cache/huggingface/hub";
  for (const auto& [variable, below] : {std::pair("HF_HUB_CACHE", ""),
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "/hub"},
                                        {"XDG_CACHE_HOME", "/huggingface/hub"}}) {
    if (environment[variable].empty()) continue;
    cache = environment[variable] + below;
    break;
  }
  if (cache == "~" || cache.starts_with("~/")) cache.replace(0, 1, environment["HOME"]);
  return absl::StrReplaceAll(cache, expansions);
}

bool IsRepositoryWord(const std::string& word) {
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  return !word.empty() && word[0] != '.' && word[0] != '-' &&
         std::all_of(word.begin(), word.end(), is_allowed);
}

bool IsRepositoryName(const std::string& name) {
  const std::vector<std::string> words = absl::StrSplit(name, '/');
  const fs::path extension = fs::path(name).extension();
  return words.size() == 2 && std::all_of(words.begin(), words.end(), IsRepositoryWord) &&
         extension != ".safetensors" && extension != ".gguf" && extension != ".ckpt";
}

}  // namespace

absl::StatusOr<fs::path> LocateModel(const std::string& name_or_path,
                                     const std::string& fetch_flags) {
  std::error_code error;
  // A dangling link counts, so that whoever opens it can say where it leads.
  const fs::file_status status = fs::symlink_status(name_or_path, error);
  if (fs::exists(status)) return fs::path(name_or_path);
  if (!fs::status_known(status)) {
    return absl::InvalidArgumentError(absl::StrCat(name_or_path, ": ", error.message()));
  }
  if (!IsRepositoryName(name_or_path)) {
    return absl::NotFoundError(name_or_path + ": there is no such model folder or file");
  }
  const fs::path cache = HubCache();
  const fs::path repository = cache / (std::string(kRepositoryFolderPrefix) +
                                       absl::StrReplaceAll(name_or_path, {{"/", "--"}}));
  std::string commit;
  std::ifstream(repository / "refs" / "main") >> commit;
  const fs::path snapshot = repository / "snapshots" / commit;
  if (IsRepositoryWord(commit) && fs::is_directory(snapshot, error)) return snapshot;
  return absl::NotFoundError(
      absl::StrCat(name_or_path, ": there is no such model folder, and no such model in ",
                   cache.string(), ": to download it, run `./run fetch ", fetch_flags,
                   fetch_flags.empty() ? "" : " ", name_or_path, "`"));
}

std::optional<fs::path> YamlBeside(const fs::path& model) {
  std::error_code error;
  if (!fs::is_regular_file(model, error)) return std::nullopt;
  for (const char* extension : {".yaml", ".yml"}) {
    fs::path yaml = fs::path(model).replace_extension(extension);
    if (fs::exists(fs::symlink_status(yaml, error))) return yaml;
  }
  return std::nullopt;
}

std::optional<std::string> CachedRepositoryOf(const fs::path& path) {
  std::string previous;
  for (const fs::path& part : path) {
    if (part == "snapshots" && previous.starts_with(kRepositoryFolderPrefix)) {
      return absl::StrReplaceAll(previous.substr(kRepositoryFolderPrefix.size()), {{"--", "/"}});
    }
    previous = part.string();
  }
  return std::nullopt;
}

}  // namespace tessera
