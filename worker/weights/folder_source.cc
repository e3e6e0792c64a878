#include "worker/weights/folder_source.h"

#include <utility>

#include <absl/strings/strip.h>

#include "common/model_files/model_location.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"

namespace tessera::weights {

namespace fs = std::filesystem;

FolderSource::FolderSource(fs::path root, bool random_weights, bool prefer_fp16)
    : root_(std::move(root)), random_weights_(random_weights), prefer_fp16_(prefer_fp16) {
  if (IsListed(root_ / "model_index.json")) return;
  std::string cause = "is not a diffusers folder, which has a model_index.json";
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(root_, ignored)) {
    const fs::path extension = entry.path().extension();
    if ((extension != ".safetensors" && extension != ".gguf") || IsListed(root_ / "config.json"))
      continue;
    cause += ": for a single file, give its own path, such as " + entry.path().string();
    break;
  }
  throw ModelError(root_, cause);
}

Config FolderSource::Index() const {
  Config index = Config::Read(root_ / "model_index.json");
  index.Get<std::string>("_class_name");
  return index;
}

Config FolderSource::ReadConfig(const std::string& component) const {
  return Config::Read(FolderOf(component) /
                      (component == "scheduler" ? "scheduler_config.json" : "config.json"));
}

std::shared_ptr<const Checkpoint> FolderSource::OpenWeights(const std::string& component) const {
  if (random_weights_) return Checkpoint::Random();
  const char* stem = component.starts_with("text_encoder") ? "model" : "diffusion_pytorch_model";
  return Checkpoint::Of(WeightFiles::Find(FolderOf(component), stem, prefer_fp16_));
}

fs::path FolderSource::TokenizerFolder(const std::string& component) const {
  return root_ / component;
}

std::optional<Config> FolderSource::Defaults() const {
  if (!IsListed(root_ / "tessera.json")) return std::nullopt;
  return Config::Read(root_ / "tessera.json");
}

std::string FolderSource::PredictionOrigin() const {
  return (FolderOf("scheduler") / "scheduler_config.json").string();
}

fs::path FolderSource::FolderOf(const std::string& component) const {
  // The first pipelines kept the files of their only two components side by side.
  const bool is_flat = (component == "unet" || component == "scheduler") &&
                       !IsListed(root_ / component) && IsListed(root_ / "config.json");
  return is_flat ? root_ : root_ / component;
}

fs::path Locate(const std::string& location, const std::string& fetch_flags) {
  const absl::StatusOr<fs::path> path = LocateModel(location, fetch_flags);
  if (!path.ok()) {
    throw ModelError(location,
                     std::string(absl::StripPrefix(path.status().message(), location + ": ")));
  }
  std::error_code error;
  if (fs::exists(*path, error)) return *path;
  if (error) throw ModelError(*path, error.message());
  throw ModelError(*path, "is a link to " + fs::read_symlink(*path).string() +
                              ", which is missing: download the model again");
}

}  // namespace tessera::weights
