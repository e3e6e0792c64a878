#include "common/model_files/model_catalog.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include <absl/strings/str_cat.h>

#include "common/base/text.h"
#include "common/model_files/folder_walk.h"
#include "common/model_files/model_fingerprint.h"
#include "common/model_files/model_folder.h"
#include "common/model_files/model_location.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;

CatalogEntry DefaultCatalogEntry(ModelFiles files) {
  files.other_models.clear();
  files.model_dir.clear();
  return {.name = files.DisplayName(), .files = files, .is_default = true};
}

CatalogEntry OtherCatalogEntry(const ModelFiles& served, const std::string& name,
                               const std::string& location, const std::string& vae = "") {
  ModelFiles files = DefaultCatalogEntry(served).files;
  files.name = name;
  files.model = location;
  files.model_config.clear();
  files.vae = vae;
  return {.name = name, .files = files, .stamp = ModelStamp(files)};
}

// The models that --model gives, which go before those of the folder.
class FlaggedModels {
 public:
  explicit FlaggedModels(const ModelFiles& files) {
    Add(files.DisplayName(), files.model);
    for (const auto& [name, location] : files.other_models) Add(name, location);
  }

  // What a model of the folder goes by: the name of a --model that is the same file, or else one of
  // its own that none of them has.
  std::optional<std::string> NameOf(const FolderModel& model) const {
    std::error_code none;
    const auto same = by_path_.find(fs::canonical(model.path, none));
    if (same != by_path_.end()) return same->second;
    if (!names_.contains(model.name)) return model.name;
    if (!names_.contains(model.file_name)) return model.file_name;
    return std::nullopt;
  }

 private:
  void Add(const std::string& name, const std::string& location) {
    names_.insert(name);
    std::error_code error;
    const fs::path path = fs::canonical(LocateModel(location).value_or(location), error);
    if (!error) by_path_.emplace(path, name);
  }

  std::set<std::string> names_;
  std::map<fs::path, std::string> by_path_;
};

std::optional<CatalogEntry> FindFlaggedModel(const ModelFiles& files, const std::string& name) {
  if (name.empty() || name == files.DisplayName()) return DefaultCatalogEntry(files);
  const auto other = files.other_models.find(name);
  if (other == files.other_models.end()) return std::nullopt;
  return OtherCatalogEntry(files, name, other->second);
}

// Fit for a client, since it does not show where the folder is.
absl::Status UnknownModel(const ModelFiles& files, const std::string& name) {
  const std::string subject = absl::StrCat("model ", OneLine(SomeNames({name})), ": ");
  if (const auto pickle = FindPickledModel(files.model_dir, name)) {
    return absl::InvalidArgumentError(
        absl::StrCat(subject, *pickle,
                     " is a pickle, which can run code and is never opened: run `./run convert` on "
                     "that file of the server's --model-dir"));
  }
  const std::vector<std::string> names = ListModelNames(files);
  std::string suggestion = DidYouMean(name, names);
  const auto in_subfolder = std::ranges::find_if(
      names, [tail = "/" + name](const std::string& known) { return known.ends_with(tail); });
  if (in_subfolder != names.end()) suggestion = " (did you mean " + *in_subfolder + "?)";
  return absl::InvalidArgumentError(absl::StrCat(subject, "there is none of that name", suggestion,
                                                 "; there are: ", SomeNames(names)));
}

}  // namespace

std::vector<std::string> ListModelNames(const ModelFiles& files) {
  std::set<std::string> others;
  for (const auto& [name, location] : files.other_models) others.insert(name);
  const FlaggedModels flagged(files);
  for (const FolderModel& model : ListFolderModels(files.model_dir)) {
    if (const auto name = flagged.NameOf(model)) others.insert(*name);
  }
  std::vector<std::string> names = {files.DisplayName()};
  others.erase(names[0]);
  names.insert(names.end(), others.begin(), others.end());
  return names;
}

absl::StatusOr<CatalogEntry> FindModel(const ModelFiles& files, const std::string& name) {
  if (auto entry = FindFlaggedModel(files, name)) return *std::move(entry);
  const std::optional<FolderModel> model = FindFolderModel(files.model_dir, name);
  const std::optional<std::string> listed =
      model ? FlaggedModels(files).NameOf(*model) : std::nullopt;
  if (!listed) return UnknownModel(files, name);
  if (auto entry = FindFlaggedModel(files, *listed)) return *std::move(entry);
  return OtherCatalogEntry(files, *listed, model->path, VaeBeside(model->path).value_or(""));
}

}  // namespace tessera
