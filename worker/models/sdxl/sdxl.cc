#include "worker/models/sdxl/sdxl.h"

#include <algorithm>
#include <utility>

#include "worker/models/sd/latent_diffusion.h"
#include "worker/models/sd/single_file.h"
#include "worker/models/unet/time_embedder.h"
#include "worker/weights/model_error.h"

namespace tessera::models {
namespace {

class SdxlPromptEncoder final : public PromptEncoder {
 public:
  SdxlPromptEncoder(const TextTower& first, const TextTower& second, bool zeros_for_no_text,
                    const at::TensorOptions& options, const LayerFactory& factory)
      : first_(first.Loaded(options, factory)), second_(second.Loaded(options, factory)) {
    if (!zeros_for_no_text) return;
    no_text_ = {
        at::zeros({1, first.tokens(), first.spec().channels + second.spec().channels}, options),
        at::zeros({1, second.spec().pooled_channels}, options)};
  }

  nn::Conditioning EncodeText(const std::optional<std::string>& text,
                              const TextOptions& options) const override {
    const auto [context, pooled] =
        !text && no_text_.pooled.defined() ? no_text_ : EncodeWithBoth(text.value_or(""), options);
    return {{kTextConditioning, context}, {kPooledText, pooled}};
  }

  nn::Conditioning Complete(const nn::Conditioning& encoded,
                            const Options& options) const override {
    // The image is presented as uncropped, and as having had this size from the start.
    const auto [height, width] = options.size;
    const at::Tensor sizes = at::tensor(at::IntArrayRef{height, width, 0, 0, height, width});
    nn::Conditioning all = encoded;
    all[kSizeIds] =
        kernels::Upload(sizes.to(at::kFloat).unsqueeze(0), all.at(kPooledText).device());
    return all;
  }

  int64_t CountCutTokens(const std::string& text, const Options& options) const override {
    return std::max(first_.CountCutTokens(text, options.ForText()),
                    second_.CountCutTokens(text, options.ForText()));
  }

 private:
  ClipTextEncoder::Output EncodeWithBoth(const std::string& text,
                                         const TextOptions& options) const {
    const ClipTextEncoder::Output second = second_.Encode(text, options);
    return {at::cat({first_.Encode(text, options).hidden, second.hidden}, -1), second.pooled};
  }

  TextTower first_, second_;
  ClipTextEncoder::Output no_text_;  // Undefined if no text is encoded as the empty text.
};

// Nothing in its files names it, so it is known by its size and its scheduler.
bool IsTurbo(const DiffusionModel& model) {
  return model.defaults.size.width == 512 &&
         model.scheduler.Get<std::string>("_class_name", "") == "EulerAncestralDiscreteScheduler" &&
         model.scheduler.Get<std::string>("timestep_spacing", "") == "trailing";
}

DiffusionModel OpenSdxl(const weights::ModelSource& source) {
  const Config index = source.Index();
  index.RequireIfPresent({{"requires_aesthetics_score", "false"}});  // The refiner.
  const TextTower first(source, "", ClipTextEncoder::Use::kPenultimateLayer);
  const TextTower second(source, "_2", ClipTextEncoder::Use::kPenultimateLayerAndPooled);
  DiffusionModel model =
      OpenLatentDiffusion(source, {first, second}, second.spec().pooled_channels);
  model.load_prompt_encoder = [=, zeros = index.Get("force_zeros_for_empty_prompt", true)](
                                  const at::TensorOptions& options, const LayerFactory& factory) {
    return std::make_unique<SdxlPromptEncoder>(first, second, zeros, options, factory);
  };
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

SourcePtr OpenSdxlFile(const weights::WeightFiles& file,
                       const weights::ModelSource::Options& options) {
  if (kSdxlLayout.Fits(file)) return OpenSingleFile(file, kSdxlLayout, options);
  if (HasOriginalUnet(file) && file.HasUnder("conditioner.embedders.0.model."))
    throw weights::ModelError(file.path, "is SDXL's refiner, which is not implemented");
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
