#include "worker/weights/model_source.h"

#include <utility>

#include "worker/weights/folder_source.h"
#include "worker/weights/input_file.h"
#include "worker/weights/model_error.h"
#include "worker/weights/single_file_source.h"

namespace tessera::weights {
namespace {

namespace fs = std::filesystem;

constexpr const char* kComponentStem = "diffusion_pytorch_model";

Component OpenComponentFolder(const fs::path& folder, bool random_weights, bool prefer_fp16) {
  if (!fs::is_directory(folder) || !IsListed(folder / "config.json")) {
    throw ModelError(folder, "is not the folder of a diffusers component, which has a config.json");
  }
  return {Config::Read(folder / "config.json"),
          random_weights ? Checkpoint::Random()
                         : Checkpoint::Of(WeightFiles::Find(folder, kComponentStem, prefer_fp16))};
}

Component OpenOtherVae(const ModelSource& model, const ModelSource::Options& options) {
  if (!model.Index().Has("vae")) {
    throw ModelError(options.model, "has no VAE for --vae to replace");
  }
  const fs::path path = Locate(options.vae, "--only vae");
  if (fs::is_directory(path)) {
    return OpenComponentFolder(IsListed(path / "model_index.json") ? path / "vae" : path,
                               options.random_weights, options.prefer_fp16);
  }
  // A config.json beside a file of any other name may be another model's.
  const fs::path beside = path.parent_path() / "config.json";
  const bool has_config = path.filename().string().starts_with(kComponentStem) && IsListed(beside);
  const Config config = has_config ? Config::Read(beside) : model.ReadConfig("vae");
  return {config, options.random_weights ? Checkpoint::Random() : OpenVaeFile(path, config)};
}

class WithOtherVae final : public ModelSource {
 public:
  WithOtherVae(std::unique_ptr<const ModelSource> model, const Options& options)
      : model_(std::move(model)), vae_(OpenOtherVae(*model_, options)) {}

  Config Index() const override { return model_->Index(); }
  Config ReadConfig(const std::string& component) const override {
    return component == "vae" ? vae_.config : model_->ReadConfig(component);
  }
  std::shared_ptr<const Checkpoint> OpenWeights(const std::string& component) const override {
    return component == "vae" ? vae_.weights : model_->OpenWeights(component);
  }
  fs::path TokenizerFolder(const std::string& component) const override {
    return model_->TokenizerFolder(component);
  }
  std::optional<Config> Defaults() const override { return model_->Defaults(); }
  std::string PredictionOrigin() const override { return model_->PredictionOrigin(); }

 private:
  std::unique_ptr<const ModelSource> model_;
  Component vae_;
};

std::unique_ptr<const ModelSource> OpenFileOrFolder(const ModelSource::Options& options) {
  const fs::path path = Locate(options.model);
  if (!fs::is_directory(path)) return OpenSingleFile(path, options);
  if (!options.model_config.empty()) {
    throw ModelError(
        path, "is a folder, with its own configuration: --model-config is only for a single file");
  }
  return std::make_unique<FolderSource>(path, options.random_weights, options.prefer_fp16);
}

}  // namespace

std::unique_ptr<const ModelSource> ModelSource::Open(const Options& options) try {
  std::unique_ptr<const ModelSource> model = OpenFileOrFolder(options);
  if (options.vae.empty()) return model;
  return std::make_unique<WithOtherVae>(std::move(model), options);
} catch (const fs::filesystem_error& error) {
  throw ModelError(error.path1(), error.code().message());
}

Component OpenComponent(const std::string& location, bool random_weights, bool prefer_fp16) try {
  return OpenComponentFolder(Locate(location), random_weights, prefer_fp16);
} catch (const fs::filesystem_error& error) {
  throw ModelError(error.path1(), error.code().message());
}

}  // namespace tessera::weights
