#include <utility>

#include "worker/models/families.h"
#include "worker/models/sd/latent_diffusion.h"

namespace tessera::models {
namespace {

class OneTowerEncoder final : public PromptEncoder {
 public:
  explicit OneTowerEncoder(TextTower tower) : tower_(std::move(tower)) {}

  nn::Conditioning Encode(const std::optional<std::string>& text,
                          const Options& options) const override {
    const at::Tensor context = tower_.Encode(text.value_or(""), options).hidden;
    return {context, context.new_empty({1, 0}, context.options().dtype(at::kFloat))};
  }
  int64_t CountCutTokens(const std::string& text, const Options& options) const override {
    return tower_.CountCutTokens(text, options);
  }

 private:
  TextTower tower_;
};

}  // namespace

DiffusionModel OpenStableDiffusion(const weights::ModelSource& source) {
  const TextTower tower(source, "", ClipTextEncoder::Use::kLastLayer);
  DiffusionModel model = OpenLatentDiffusion(source, {tower}, /*vector_size=*/0);
  model.load_prompt_encoder = [tower](const at::TensorOptions& options) {
    return std::make_unique<OneTowerEncoder>(tower.Loaded(options));
  };
  // These pipelines of diffusers never read force_upcast, which most files have by default.
  model.autoencoder.overflows_fp16 = false;
  // diffusers' pipelines mend these, which the first published files had wrong.
  model.scheduler = model.scheduler.With("steps_offset", "1").With("clip_sample", "false");
  if (source.Index().Get<std::string>("_class_name", "").ends_with("InpaintPipeline")) {
    model.scheduler = model.scheduler.With("skip_prk_steps", "true");
  }
  model.defaults = {.size = model.defaults.size, .steps = 50, .guidance = 7.5, .strength = 0.8};
  return model;
}

}  // namespace tessera::models
