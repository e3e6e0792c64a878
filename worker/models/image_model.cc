#include "worker/models/image_model.h"

#include <map>
#include <vector>

#include <absl/strings/str_cat.h>

#include "common/limits.h"
#include "worker/models/sdxl.h"
#include "worker/weights/mapped_file.h"
#include "worker/weights/model_error.h"

namespace tessera::models {
namespace {

namespace fs = std::filesystem;
using weights::Config;
using weights::ModelError;

// The families, by their diffusers class.
const std::map<std::string, ImageModel (*)(const ModelFolder&, const Config& index)> kFamilies = {
    {"StableDiffusionXLPipeline", OpenSdxl}};

// diffusers' files have no place for the steps and guidance that suit a model.
void ReadDefaults(const fs::path& file, ImageModel& model) {
  const Config defaults = Config::Read(file);
  for (const std::string& key : defaults.Keys()) {
    if (key != "steps" && key != "guidance") {
      defaults.Refuse(key, "is not a setting (only steps, guidance)");
    }
  }
  model.default_steps = defaults.Get("steps", model.default_steps);
  if (model.default_steps < 1 || model.default_steps > kMaxSteps) {
    defaults.Refuse("steps", absl::StrCat("must be from 1 to ", kMaxSteps));
  }
  model.default_guidance = defaults.Get("guidance", model.default_guidance);
  if (model.default_guidance < 0 || model.default_guidance > kMaxGuidance) {
    defaults.Refuse("guidance", absl::StrCat("must be from 0 to ", kMaxGuidance));
  }
}

}  // namespace

Config ModelFolder::ReadConfig(const std::string& component) const {
  return Config::Read(path / component / "config.json");
}

CheckpointPtr ModelFolder::OpenWeights(const std::string& component,
                                       const std::string& stem) const {
  return random_weights ? weights::Checkpoint::Random()
                        : weights::Checkpoint::Open(path / component, stem, prefer_fp16);
}

ImageModel OpenImageModel(const ModelFolder& folder) {
  if (!fs::exists(folder.path)) throw ModelError(folder.path, "there is no such model folder");
  const fs::path index_file = folder.path / "model_index.json";
  if (!weights::IsListed(index_file)) {
    throw ModelError(folder.path, "is not a diffusers folder, which has a model_index.json");
  }
  const Config index = Config::Read(index_file);
  std::vector<std::string> classes;
  classes.reserve(kFamilies.size());
  for (const auto& family : kFamilies) classes.push_back(family.first);
  ImageModel model = kFamilies.at(index.Choice("_class_name", classes))(folder, index);

  const fs::path defaults = folder.path / "tessera.json";
  if (weights::IsListed(defaults)) ReadDefaults(defaults, model);

  nn::Measure(model.denoiser, model.denoiser_weights);
  nn::Measure(model.decoder.network, model.decoder_weights);
  model.text_parameters = model.load_prompt_encoder(at::TensorOptions(at::kMeta))->parameters();
  return model;
}

}  // namespace tessera::models
