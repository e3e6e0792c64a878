#include "worker/models/sdxl/sdxl.h"

#include <vector>

#include "worker/models/added_conditioning.h"
#include "worker/models/sd/latent_diffusion.h"
#include "worker/models/sd/single_file.h"
#include "worker/models/unet/time_embedder.h"

namespace tessera::models {
namespace {

// The image is presented as uncropped, and as having had this size from the start. The refiner
// reads an aesthetic score in place of the target size; the two scores are diffusers' defaults.
void AddSizeIds(DiffusionModel& model, bool has_score) {
  AddConditioning(model, [has_score](const at::TensorOptions& tensors, const LayerFactory&) {
    return [=](const PromptEncoder::Options& options, nn::Conditioning& conditioning) {
      const auto height = static_cast<float>(options.size.height);
      const auto width = static_cast<float>(options.size.width);
      const std::vector<float> ids =
          has_score ? std::vector<float>{height, width, 0, 0, options.is_negative ? 2.5F : 6}
                    : std::vector<float>{height, width, 0, 0, height, width};
      conditioning[kSizeIds] = kernels::Upload(at::tensor(ids).unsqueeze(0), tensors.device());
    };
  });
}

// Nothing in its files names it, so it is known by its size and its scheduler.
bool IsTurbo(const DiffusionModel& model) {
  return model.defaults.size.width == 512 &&
         model.scheduler.Get<std::string>("_class_name", "") == "EulerAncestralDiscreteScheduler" &&
         model.scheduler.Get<std::string>("timestep_spacing", "") == "trailing";
}

DiffusionModel OpenSdxl(const weights::ModelSource& source) {
  const Config index = source.Index();
  const bool is_refiner = index.Get("requires_aesthetics_score", false);
  std::vector<TextTower> towers;
  if (!is_refiner) towers.emplace_back(source, "", ClipTextEncoder::Use::kPenultimateLayer);
  towers.emplace_back(source, "_2", ClipTextEncoder::Use::kPenultimateLayerAndPooled);
  DiffusionModel model = OpenLatentDiffusion(
      source, towers, index.Get("force_zeros_for_empty_prompt", true), is_refiner);
  AddSizeIds(model, /*has_score=*/is_refiner);
  const Extent size = model.defaults.size;
  // diffusers' own, but for Turbo, whose four steps need a strength that leaves some.
  model.defaults = IsTurbo(model)
                       ? RequestDefaults{.size = size, .steps = 4, .guidance = 0, .strength = 0.5}
                       : RequestDefaults{.size = size,
                                         .steps = 50,
                                         .guidance = 5,
                                         .strength = 0.3,
                                         .inpaint_strength = 0.9999};
  return model;
}

constexpr SingleFileLayout kSdxlLayout = {
    .name = "SDXL",
    .base_repository = "stabilityai/stable-diffusion-xl-base-1.0",
    .clip = "conditioner.embedders.0.transformer.",
    .open_clip = "conditioner.embedders.1.model."};

constexpr SingleFileLayout kRefinerLayout = {
    .name = "SDXL's refiner",
    .base_repository = "stabilityai/stable-diffusion-xl-refiner-1.0",
    .open_clip = "conditioner.embedders.0.model.",
    .is_refiner = true};

SourcePtr OpenSdxlFile(const weights::WeightFiles& file,
                       const weights::ModelSource::Options& options) {
  for (const SingleFileLayout* layout : {&kSdxlLayout, &kRefinerLayout}) {
    if (layout->Fits(file)) return OpenSingleFile(file, *layout, options);
  }
  return nullptr;
}

}  // namespace

Family SdxlFamily() {
  return {{"StableDiffusionXLPipeline", "StableDiffusionXLImg2ImgPipeline",
           "StableDiffusionXLInpaintPipeline"},
          OpenSdxl,
          OpenSdxlFile};
}

}  // namespace tessera::models
