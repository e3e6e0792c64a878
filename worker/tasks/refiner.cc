#include "worker/tasks/refiner.h"

#include <algorithm>
#include <utility>

#include "worker/tasks/image_task.h"
#include "worker/tasks/samplers/noise_schedule.h"
#include "worker/weights/model_error.h"

namespace tessera::tasks {
namespace {

// Null if it can.
const char* WhyNotRefine(const models::DiffusionModel& model,
                         const models::DiffusionModel& refiner) {
  for (const models::DiffusionModel* each : {&model, &refiner}) {
    if (each->sampling.matches_flow || each->makes_videos() || !each->reads_text())
      return "both must be of the SD or SDXL families";
    if (IsEdm(each->scheduler)) return "neither may have an EDM noise schedule";
    if (each->only_inpaints()) return "neither may be an inpainting model";
  }
  const models::Autoencoder& own = model.autoencoder;
  const models::Autoencoder& other = refiner.autoencoder;
  if (own.latent().channels != other.latent().channels ||
      own.latent().level != other.latent().level || own.scaling_factor != other.scaling_factor) {
    return "their VAEs have different latents";
  }
  if (model.guidance.cfg_above != refiner.guidance.cfg_above)
    return "only one of them embeds its guidance";
  return nullptr;
}

}  // namespace

void AddRefiner(ModelSpec& spec, const models::DiffusionModel& model, const ModelFiles& files,
                bool prefer_fp16) {
  models::DiffusionModel refiner = models::OpenDiffusionModel(
      {.model = files.refiner, .vae = files.vae, .random_weights = files.random_weights},
      prefer_fp16);
  if (const char* why = WhyNotRefine(model, refiner))
    throw weights::ModelError(files.refiner,
                              std::string("cannot be the --refiner of this model: ") + why);
  refiner.autoencoder.encoder.reset();

  spec.architecture += " refined by " + refiner.architecture;
  spec.info.set_has_refiner(true);
  v1::Limits& limits = *spec.info.mutable_limits();
  limits.set_max_clip_skip(std::min(limits.max_clip_skip(), refiner.max_clip_skip));
  spec.backbones[ImageTask::kRefiner] = {refiner.denoiser,
                                         refiner.WeightsOf(refiner.denoiser_component)};
  for (const auto& [component, part] : refiner.parts) {
    if (component != "vae") spec.parts["refiner " + component] = part;
  }
  spec.load_task = [model, refiner = std::move(refiner)](const at::TensorOptions& options,
                                                         bool starts, TextEncoding text) {
    text.cache_bytes /= 2;
    return std::make_unique<ImageTask>(model, options, starts, text,
                                       std::make_unique<ImageTask>(refiner, options, starts, text));
  };
}

}  // namespace tessera::tasks
