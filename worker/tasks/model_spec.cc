#include "worker/tasks/model_spec.h"

#include <utility>

#include "worker/tasks/image_task.h"
#include "worker/tasks/text_task.h"
#include "worker/tasks/video_task.h"

namespace tessera::tasks {
namespace {

template <typename Kind, typename Model>
Blueprint WithTask(Blueprint blueprint, Model model) {
  blueprint.description = Kind::Describe(model);
  blueprint.load_task = [model = std::move(model)](const at::TensorOptions& options, bool starts) {
    return std::make_unique<Kind>(model, options, starts);
  };
  return blueprint;
}

Blueprint BlueprintOf(const models::TextModel& model) {
  return WithTask<TextTask>({.parts = {{"model", {model.weights, model.shapes}}},
                             .stepped = {model.network, model.weights},
                             .typical_extent = {1, 1}},
                            model);
}

Blueprint BlueprintOf(const models::ImageModel& model) {
  const models::Autoencoder& autoencoder = model.autoencoder;
  Blueprint blueprint = {.parts = model.parts,
                         .stepped = {model.denoiser, model.WeightsOf(model.denoiser_component)},
                         .decoder = Blueprint::Shared{autoencoder.decoder, model.WeightsOf("vae")},
                         .decoder_overflows_fp16 = autoencoder.overflows_fp16,
                         .lora_targets = model.lora_targets,
                         .prediction = model.prediction};
  for (const auto& [name, control] : model.controlnets) {
    blueprint.controls[name] = {control.network, model.ControlWeights(name)};
    blueprint.hint_embedders[name] = static_cast<const NetworkShape&>(control.hint_embedder);
  }
  if (autoencoder.encoder)
    blueprint.encoder = static_cast<const NetworkShape&>(*autoencoder.encoder);
  blueprint = model.makes_clips() ? WithTask<VideoTask>(blueprint, model)
                                  : WithTask<ImageTask>(blueprint, model);
  const ImageSettings& defaults = blueprint.description.defaults;
  blueprint.typical_extent =
      DenoiserExtent({defaults.height, defaults.width}, defaults.frames, autoencoder.latent());
  return blueprint;
}

}  // namespace

Blueprint OpenBlueprint(const ModelFiles& files, bool prefer_fp16) {
  return models::IsTextModel(files) ? BlueprintOf(models::OpenTextModel(files, prefer_fp16))
                                    : BlueprintOf(models::OpenImageModel(files, prefer_fp16));
}

}  // namespace tessera::tasks
