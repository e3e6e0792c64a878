#include "worker/models/diffusion_model.h"

#include <vector>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "common/base/limits.h"
#include "worker/models/ip_adapter/ip_adapter.h"
#include "worker/models/model_source.h"
#include "worker/models/registry.h"
#include "worker/models/sd/controlnet_file.h"
#include "worker/weights/model_error.h"

namespace tessera::models {
namespace {

using weights::Config;

// Returns the diffusers class, and the family that has it.
std::pair<std::string, Family> FamilyOf(const weights::ModelSource& source) {
  std::map<std::string, Family> by_class;
  for (const Family& family : Families()) {
    for (const std::string& pipeline : family.pipelines) by_class[pipeline] = family;
  }
  std::vector<std::string> classes;
  classes.reserve(by_class.size());
  for (const auto& [pipeline, family] : by_class) classes.push_back(pipeline);
  return *by_class.find(source.Index().Choice("_class_name", classes));
}

// diffusers' files have no place for the steps and guidance that suit a model.
void ReadDefaults(const Config& given, RequestDefaults& defaults) {
  for (const std::string& key : given.Keys()) {
    if (key != "steps" && key != "guidance")
      given.Refuse(key, "is not a setting (only steps, guidance)");
  }
  defaults.steps = given.Get("steps", defaults.steps);
  if (defaults.steps < 1 || defaults.steps > kMaxSteps) {
    given.Refuse("steps", absl::StrCat("must be from 1 to ", kMaxSteps));
  }
  defaults.guidance = given.Get("guidance", defaults.guidance);
  if (defaults.guidance < 0 || defaults.guidance > kMaxGuidance) {
    given.Refuse("guidance", absl::StrCat("must be from 0 to ", kMaxGuidance));
  }
}

std::string PredictionOf(const DiffusionModel& model) {
  if (!model.prediction.empty()) return model.prediction;
  return model.scheduler.Get<std::string>("prediction_type", "epsilon") +
         (model.scheduler.Get("rescale_betas_zero_snr", false) ? " with zero terminal SNR" : "");
}

// Fine-tunes differ in some keys that change no layer, by the version of diffusers that saved them.
std::string FingerprintOfDenoiser(const Config& config) {
  constexpr char kLaterKey[] = "reverse_transformer_layers_per_block";
  return (config.Has(kLaterKey) ? config : config.With(kLaterKey, "null"))
      .Fingerprint({"attention_type", "dropout", "sample_size", "upcast_attention"});
}

void MeasureInto(DiffusionModel::Part& part, nn::Network& network) {
  part.shapes.merge(nn::Measure(network, part.weights));
}

// Every linear layer and convolution of the components that can be adapted.
weights::LoraTargets ListLoraTargets(const DiffusionModel& model) {
  weights::LoraTargets targets(model.denoiser_component);
  for (const std::string& component : model.lora_components) {
    targets.SetWeights(component, model.parts.at(component).weights);
    const bool has_original = component == model.denoiser_component && model.original_naming;
    for (const auto& [name, shape] : model.parts.at(component).shapes) {
      if (shape.size() < 2 || !name.ends_with(".weight") || absl::StrContains(name, ".embeddings."))
        continue;
      const auto layer_of = [](const std::string& weight) {
        return std::string(absl::StripSuffix(weight, ".weight"));
      };
      std::vector<weights::StoredName> originals;
      if (has_original) originals = model.original_naming(name);
      for (weights::StoredName& original : originals) original.key = layer_of(original.key);
      targets.Add(component, layer_of(name), shape, originals);
    }
  }
  return targets;
}

// A network that passes over stored layers is not the one that was trained. This is not for text
// encoders, whose files may well hold more, such as a projection.
void RefuseUnusedLayers(const DiffusionModel::Part& part) {
  constexpr int64_t kStrayValues = 4096;  // A marker or a schedule, as merging tools leave them.
  const int64_t unused = part.weights->stored_parameters() - weights::ParametersOf(part.shapes);
  if (unused <= kStrayValues) return;
  throw weights::ModelError(
      part.weights->origin(),
      absl::StrCat(
          "its configuration leaves ", unused,
          " stored parameters unused: give it the one that it was trained with (for a single "
          "file, --model-config)"));
}

}  // namespace

bool EncodesPrompts(const std::string& component) {
  return component.starts_with("text_encoder") || component == kImageEncoderPart ||
         component == kImageProjectionPart;
}

CheckpointPtr DiffusionModel::WeightsOf(const std::string& component) const {
  return parts.contains(component) ? parts.at(component).weights : nullptr;
}

int64_t DiffusionModel::text_parameters() const {
  int64_t sum = 0;
  for (const auto& [component, part] : parts) {
    if (EncodesPrompts(component)) sum += weights::ParametersOf(part.shapes);
  }
  return sum;
}

DiffusionModel OpenDiffusionModel(const ModelFiles& files, bool prefer_fp16) {
  if (!files.lora_dir.empty() && !std::filesystem::is_directory(files.lora_dir)) {
    throw weights::ModelError(files.lora_dir, "there is no such folder for --lora-dir");
  }
  const auto source = OpenModelSource({.model = files.model,
                                       .vae = files.vae,
                                       .model_config = files.model_config,
                                       .random_weights = files.random_weights,
                                       .prefer_fp16 = prefer_fp16});
  const auto [pipeline, family] = FamilyOf(*source);
  DiffusionModel model = family.open(*source);
  model.pipeline = pipeline;
  const std::string denoiser = FingerprintOfDenoiser(source->ReadConfig(model.denoiser_component));
  model.architecture = absl::StrCat(family.pipelines.at(0), denoiser, model.denoiser.text_tokens(),
                                    " ", files.ip_adapter);
  model.prediction = absl::StrCat(PredictionOf(model), ", from ", source->PredictionOrigin());
  if (const std::optional<Config> given = source->Defaults()) ReadDefaults(*given, model.defaults);
  if (!model.parts.contains("vae") && !files.vae.empty())
    source->Index().Refuse("_class_name", "has no VAE for --vae to replace");
  if (!files.ip_adapter.empty()) {
    if (model.denoiser_component != "unet" || !model.reads_text())
      source->Index().Refuse("_class_name", "takes no --ip-adapter, which is for SD and SDXL");
    AddIpAdapter(model, source->ReadConfig("unet"), files, prefer_fp16);
  } else if (!files.image_encoder.empty()) {
    throw weights::ModelError(files.image_encoder, "--image-encoder needs an --ip-adapter");
  }

  MeasureInto(model.parts.at(model.denoiser_component), model.denoiser);
  RefuseUnusedLayers(model.parts.at(model.denoiser_component));
  if (model.parts.contains("vae")) MeasureInto(model.parts.at("vae"), model.autoencoder.decoder);
  if (model.autoencoder.encoder) MeasureInto(model.parts.at("vae"), *model.autoencoder.encoder);
  for (const auto& [name, location] : files.controlnets) {
    if (model.describe_controlnet == nullptr)
      source->Index().Refuse("_class_name", "takes no --controlnet");
    const auto [config, checkpoint] =
        OpenControlNet(location, source->ReadConfig("unet"), files.random_weights, prefer_fp16);
    absl::StrAppend(&model.architecture, " ", name, config.Fingerprint());
    ControlNet& control = model.controlnets[name] =
        model.describe_controlnet(config, model.denoiser, model.autoencoder.latent());
    DiffusionModel::Part& part = model.parts["controlnet " + name] = {checkpoint};
    MeasureInto(part, control.hint_embedder);
    MeasureInto(part, control.network);
    RefuseUnusedLayers(part);
  }
  if (model.lora_components.empty() && !files.lora_dir.empty())
    source->Index().Refuse("_class_name", "takes no --lora-dir");
  model.lora_targets = ListLoraTargets(model);
  return model;
}

}  // namespace tessera::models
