#include "worker/models/model_source.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>

#include "worker/models/ip_adapter/ip_adapter.h"
#include "worker/models/registry.h"
#include "worker/models/sd/controlnet_file.h"
#include "worker/models/sd/single_file.h"
#include "worker/models/vae/vae_file.h"
#include "worker/weights/folder_source.h"
#include "worker/weights/gguf.h"
#include "worker/weights/input_file.h"
#include "worker/weights/json_text.h"
#include "worker/weights/model_error.h"

namespace tessera::models {

using weights::Checkpoint;
using weights::Component;
using weights::Config;
using weights::FolderSource;
using weights::IsListed;
using weights::Locate;
using weights::ModelError;
using weights::ModelSource;
using weights::OpenComponentFolder;
using weights::WeightFiles;

namespace {

namespace fs = std::filesystem;

Component OpenOtherVae(const ModelSource& model, const ModelSource::Options& options) {
  if (!model.Index().Has("vae")) {
    throw ModelError(options.model, "has no VAE for --vae to replace");
  }
  const fs::path path = Locate(options.vae, "--only vae");
  if (fs::is_directory(path)) {
    return OpenComponentFolder(IsListed(path / "model_index.json") ? path / "vae" : path,
                               options.random_weights, options.prefer_fp16);
  }
  const std::optional<Config> beside = weights::ConfigBeside(path);
  const Config config = beside ? *beside : model.ReadConfig("vae");
  return {config, options.random_weights ? Checkpoint::Random() : OpenVaeFile(path, config)};
}

// A denoiser that was trained on standardised latents needs them so from any VAE.
Config WithLatentStatisticsOf(const ModelSource& model, Config vae) {
  std::optional<Config> own;
  try {
    own = model.ReadConfig("vae");
  } catch (const ModelError&) {
    return vae;  // A folder need not have the VAE that is replaced.
  }
  if (!own->Has("latents_mean") || vae.Has("latents_mean")) return vae;
  for (const char* key : {"latents_mean", "latents_std"})
    vae = vae.With(key, weights::JsonList(own->Get<std::vector<double>>(key)));
  return vae.With("scaling_factor", weights::JsonNumber(own->Get<double>("scaling_factor")));
}

class WithOtherVae final : public ModelSource {
 public:
  WithOtherVae(std::unique_ptr<const ModelSource> model, const Options& options)
      : model_(std::move(model)), vae_(OpenOtherVae(*model_, options)) {
    vae_.config = WithLatentStatisticsOf(*model_, vae_.config);
  }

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

// For a file that no family knows.
std::string WhatItIsInstead(const WeightFiles& file) {
  if (HasOriginalUnet(file)) return "has a UNet but no text encoder: use the whole checkpoint";
  if (IsControlNet(file)) return "is a ControlNet: pass it as --controlnet NAME=FILE";
  if (IsIpAdapter(file)) return "is an IP-Adapter: pass it as --ip-adapter";
  const auto is_lora = [](const auto& entry) {
    return entry.first.find("lora") != std::string::npos;
  };
  if (std::ranges::any_of(file.tensors, is_lora)) return "is a LoRA, not a whole model";
  if (file.HasUnder("decoder.conv_in.")) return "is only a VAE: pass it as --vae";
  if (file.HasUnder("conv_in."))
    return "is one part of a diffusers model: give the folder that has model_index.json";
  for (const char* embedding : {"shared.", "text_model.", "model.embed_tokens.", "token_embd."}) {
    if (file.HasUnder(embedding))
      return "is only a text encoder: give the transformer's file, or the whole model's folder";
  }
  const auto kind = file.metadata.find(weights::kGgufArchitecture);
  return absl::StrCat(
      "is not a checkpoint of SD 1.x, SD 2.x or SDXL, nor a transformer of FLUX.1, "
      "FLUX.2 klein or Z-Image",
      kind == file.metadata.end() ? "" : ": its architecture is " + kind->second);
}

SourcePtr OpenFileOrFolder(const ModelSource::Options& options) {
  const fs::path path = Locate(options.model);
  if (fs::is_directory(path)) {
    if (options.model_config.empty())
      return std::make_unique<FolderSource>(path, options.random_weights, options.prefer_fp16);
    throw ModelError(
        path, "is a folder, with its own configuration: --model-config is only for a single file");
  }
  const WeightFiles file = WeightFiles::Open(path);
  for (const Family& family : Families()) {
    if (family.open_single_file == nullptr) continue;
    if (SourcePtr source = family.open_single_file(file, options)) return source;
  }
  throw ModelError(file.path, WhatItIsInstead(file));
}

}  // namespace

SourcePtr OpenModelSource(const ModelSource::Options& options) try {
  SourcePtr model = OpenFileOrFolder(options);
  if (options.vae.empty()) return model;
  return std::make_unique<WithOtherVae>(std::move(model), options);
} catch (const fs::filesystem_error& error) {
  throw ModelError(error.path1(), error.code().message());
}

}  // namespace tessera::models
