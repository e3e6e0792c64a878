#include "worker/tasks/diffusion_task.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_cat.h>

#include "common/base/limits.h"
#include "worker/kernels/card.h"

namespace tessera::tasks {

at::ScalarType AutoencoderDtype(bool overflows_fp16, at::ScalarType denoiser, bool has_bf16_units) {
  const at::ScalarType wanted = denoiser == at::kHalf && overflows_fp16 ? at::kBFloat16 : denoiser;
  return wanted == at::kBFloat16 && !has_bf16_units ? at::kFloat : wanted;
}

at::ScalarType AutoencoderDtype(bool overflows_fp16, const at::TensorOptions& options) {
  return AutoencoderDtype(overflows_fp16, options.dtype().toScalarType(),
                          !kernels::IsCardWithoutBf16(options.device()));
}

ModelDescription DiffusionTask::DescribeDiffusion(const models::DiffusionModel& model,
                                                  int64_t max_steps) {
  const models::RequestDefaults& defaults = model.defaults;
  const auto side = [](int64_t wanted) {
    return static_cast<int32_t>(std::min(wanted, static_cast<int64_t>(std::sqrt(kMaxPixels))));
  };
  return {.pipeline = model.pipeline,
          .denoiser_parameters = model.denoiser.parameters(),
          .defaults = {.width = side(defaults.size.width),
                       .height = side(defaults.size.height),
                       .steps = static_cast<int32_t>(std::min(defaults.steps, max_steps)),
                       .guidance = static_cast<float>(defaults.guidance),
                       .frames = defaults.frames,
                       .frame_rate = defaults.frame_rate},
          .reads_text = model.reads_text(),
          .size_multiple = static_cast<int32_t>(model.size_multiple),
          .max_steps = static_cast<int32_t>(max_steps),
          .max_clip_skip = model.max_clip_skip};
}

DiffusionTask::DiffusionTask(const models::DiffusionModel& model, const at::TensorOptions& options,
                             bool starts)
    : options_(options),
      reads_text_(model.reads_text()),
      latent_(model.autoencoder.latent()),
      scaling_factor_(model.autoencoder.scaling_factor),
      decoder_dtype_(AutoencoderDtype(model.autoencoder.overflows_fp16, options)) {
  if (!starts) return;
  prompt_encoder_ = model.load_prompt_encoder(options);
  text_bytes_ = model.text_parameters() * static_cast<int64_t>(options.dtype().itemsize());
}

Job::Shape DiffusionTask::LatentShape(const ImageSettings& settings) const {
  return {Extent{settings.height, settings.width}.AtLevel(latent_.level), latent_.channels,
          FramesAtLevel(std::max(1, settings.frames), latent_.time_level)};
}

nn::Conditioning DiffusionTask::Condition(const Request& request, int branch,
                                          const models::Adapters& adapters) const {
  // diffusers skips no layers for the negative prompt.
  return prompt_encoder_->Encode(branch == 0 ? request.prompt : request.negative_prompt,
                                 {{request.settings.height, request.settings.width},
                                  branch == 0 ? request.clip_skip : 0,
                                  adapters,
                                  request.settings.frame_rate});
}

std::vector<std::string> DiffusionTask::Warnings(const Request& request) const {
  const std::string negative_prompt = request.negative_prompt.value_or("");
  if (!reads_text_) {
    if (request.prompt.empty() && negative_prompt.empty() && request.settings.guidance <= 1)
      return {};
    return {"this model reads no text, so prompts and guidance have no effect"};
  }
  std::vector<std::string> warnings;
  const auto check_length = [&](const char* field, const std::string& text) {
    if (const int64_t cut = prompt_encoder_->CountCutTokens(text, {}); cut > 0) {
      warnings.push_back(absl::StrCat(field, " is longer than the text encoder reads: its last ",
                                      cut, cut == 1 ? " token was cut" : " tokens were cut"));
    }
  };
  check_length("prompt", request.prompt);
  if (IsGuided(request)) {
    check_length("negative_prompt", negative_prompt);
  } else if (!negative_prompt.empty()) {
    warnings.emplace_back("negative_prompt has no effect at a guidance of 1 or less");
  }
  return warnings;
}

at::Tensor DiffusionTask::DecoderInput(const at::Tensor& latents) const {
  return (latents / scaling_factor_).to(decoder_dtype_);
}

}  // namespace tessera::tasks
