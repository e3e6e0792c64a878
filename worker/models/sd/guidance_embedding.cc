#include "worker/models/sd/guidance_embedding.h"

#include "worker/models/added_conditioning.h"
#include "worker/models/unet/time_embedder.h"

namespace tessera::models {
namespace {

// [1, channels]. The angles reach thousands, so this rounds just where diffusers does.
at::Tensor GuidanceWaves(float scale, int64_t channels) {
  const int64_t half = channels / 2;
  const at::Tensor pace = at::tensor({10000.0F}).log() / (half - 1);
  const at::Tensor angles = (at::arange(half, at::kFloat) * -pace).exp() * ((scale - 1) * 1000);
  return at::cat({angles.sin(), angles.cos()}).unsqueeze(0);
}

}  // namespace

void EmbedGuidance(DiffusionModel& model) {
  const ConditioningShapes& declared = model.denoiser.conditioning;
  if (!declared.contains(kGuidanceWaves)) return;
  model.guidance.cfg_above = std::nullopt;
  const int64_t channels = declared.at(kGuidanceWaves).sizes[0];
  AddConditioning(model, [channels](const at::TensorOptions& tensors, const nn::LayerFactory&) {
    return [=](const PromptEncoder::Options& options, nn::Conditioning& conditioning) {
      const at::Tensor waves = GuidanceWaves(options.request->guidance(), channels);
      conditioning[kGuidanceWaves] = kernels::Upload(waves.to(tensors.dtype()), tensors.device());
    };
  });
}

}  // namespace tessera::models
