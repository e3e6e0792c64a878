#include "worker/tasks/model_spec.h"

#include <type_traits>
#include <utility>

#include "worker/tasks/image_task.h"
#include "worker/tasks/refiner.h"
#include "worker/tasks/text_task.h"
#include "worker/tasks/video_task.h"

namespace tessera::tasks {
namespace {

template <typename Kind, typename Model>
ModelSpec WithTask(ModelSpec spec, Model model) {
  spec.info = Kind::Describe(model);
  spec.load_task = [model = std::move(model)](const at::TensorOptions& options, bool starts,
                                              [[maybe_unused]] const TextEncoding& text) {
    if constexpr (std::is_base_of_v<DiffusionTask, Kind>) {
      return std::make_unique<Kind>(model, options, starts, text);
    } else {
      return std::make_unique<Kind>(model, options, starts);
    }
  };
  return spec;
}

ModelSpec SpecOf(const models::TextModel& model) {
  return WithTask<TextTask>({.parts = {{TextTask::kBackbone, {model.weights, model.shapes}}},
                             .backbones = {{TextTask::kBackbone, {model.network, model.weights}}},
                             .main_backbone = TextTask::kBackbone,
                             .typical_extent = {1, 1},
                             .architecture = model.architecture},
                            model);
}

ModelSpec SpecOf(const models::DiffusionModel& model) {
  const models::Autoencoder& autoencoder = model.autoencoder;
  ModelSpec spec = {.parts = model.parts,
                    .backbones = {{model.denoiser_component,
                                   {model.denoiser, model.WeightsOf(model.denoiser_component)}}},
                    .main_backbone = model.denoiser_component,
                    .decoder = ModelSpec::Shared{autoencoder.decoder, model.WeightsOf("vae")},
                    .decoder_overflows_fp16 = autoencoder.overflows_fp16,
                    .prefers_bf16 = model.prefers_bf16,
                    .lora_targets = model.lora_targets,
                    .prediction = model.prediction,
                    .architecture = model.architecture};
  for (const auto& [name, control] : model.controlnets) {
    spec.controls[name] = {control.network, model.ControlWeights(name)};
    spec.hint_embedders[name] = static_cast<const NetworkShape&>(control.hint_embedder);
  }
  if (autoencoder.encoder) spec.encoder = static_cast<const NetworkShape&>(*autoencoder.encoder);
  spec = model.makes_videos() ? WithTask<VideoTask>(spec, model) : WithTask<ImageTask>(spec, model);
  const v1::Settings& defaults = spec.info.defaults();
  spec.typical_extent = DenoiserExtent(model.denoiser, {defaults.height(), defaults.width()},
                                       defaults.frames(), autoencoder.latent());
  return spec;
}

}  // namespace

ModelSpec OpenModel(const ModelFiles& files, bool prefer_fp16) {
  if (models::IsTextModel(files)) return SpecOf(models::OpenTextModel(files, prefer_fp16));
  const models::DiffusionModel model = models::OpenDiffusionModel(files, prefer_fp16);
  ModelSpec spec = SpecOf(model);
  if (!files.refiner.empty()) AddRefiner(spec, model, files, prefer_fp16);
  return spec;
}

}  // namespace tessera::tasks
