#include "worker/tasks/image_task.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include <absl/strings/str_cat.h>

#include "common/limits.h"

namespace tessera::tasks {

namespace {

// The number that was typed: 0.7 and not 0.699999988, of which 10 steps would keep 6.
double AsTyped(float value) {
  std::array<char, 32> digits = {};
  std::to_chars(digits.begin(), digits.end() - 1, value);
  double typed = 0;
  std::from_chars(digits.begin(), digits.end(), typed);
  return typed;
}

}  // namespace

ModelDescription Describe(const models::ImageModel& model) {
  const SamplerMenu samplers(model.scheduler);
  const int64_t max_steps = std::min<int64_t>(kMaxSteps, samplers.training_steps());
  const models::RequestDefaults& defaults = model.defaults;
  const auto side =
      static_cast<int32_t>(std::min(defaults.side, static_cast<int64_t>(std::sqrt(kMaxPixels))));
  ModelDescription description = {
      .pipeline = model.pipeline,
      .denoiser_parameters = model.denoiser.parameters(),
      .schedulers = samplers.names(),
      .defaults = {.width = side,
                   .height = side,
                   .steps = static_cast<int32_t>(std::min(defaults.steps, max_steps)),
                   .guidance = static_cast<float>(defaults.guidance),
                   .scheduler = samplers.default_name()},
      .reads_text = model.reads_text(),
      .needs_mask = model.only_inpaints(),
      .size_multiple = static_cast<int32_t>(model.size_multiple),
      .max_steps = static_cast<int32_t>(max_steps),
      .max_clip_skip = model.max_clip_skip};
  for (const auto& [name, control] : model.controlnets) description.controlnets.push_back(name);
  if (model.autoencoder.encoder) {
    if (!model.only_inpaints())
      description.default_strength = static_cast<float>(defaults.strength);
    description.default_inpaint_strength = static_cast<float>(defaults.inpaint_strength);
  }
  return description;
}

ImageTask::ImageTask(const models::ImageModel& model, const at::TensorOptions& options, bool starts)
    : options_(options),
      samplers_(model.scheduler),
      reads_text_(model.reads_text()),
      latent_(model.autoencoder.latent()),
      scaling_factor_(model.autoencoder.scaling_factor),
      decoder_dtype_(AutoencoderDtype(model, options)) {
  if (!starts) return;
  prompt_encoder_ = model.load_prompt_encoder(options);
  weight_bytes_ = inputs_.emplace(model, options).weight_bytes() +
                  model.text_parameters() * static_cast<int64_t>(options.dtype().itemsize());
}

absl::StatusOr<ImageJob> ImageTask::NewJob(const ImageRequest& request) const {
  const ImageSettings& settings = request.settings;
  auto sampler = samplers_.Make(settings.scheduler, settings.steps, AsTyped(settings.strength));
  if (!sampler.ok()) return sampler.status();
  const Extent picture = {settings.height, settings.width};
  ImageJob job(request, IsGuided(request), {picture.AtLevel(latent_.level), latent_.channels},
               *std::move(sampler), options_);
  if (inputs_) job.Begin(inputs_->SourceOf(request));
  return job;
}

nn::Conditioning ImageTask::Condition(const ImageRequest& request, int branch,
                                      const models::Adapters& adapters) const {
  // diffusers skips no layers for the negative prompt.
  return prompt_encoder_->Encode(branch == 0 ? request.prompt : request.negative_prompt,
                                 {{request.settings.height, request.settings.width},
                                  branch == 0 ? request.clip_skip : 0,
                                  adapters});
}

std::vector<std::string> ImageTask::Warnings(const ImageRequest& request) const {
  const std::string negative_prompt = request.negative_prompt.value_or("");
  if (!reads_text_) {
    if (request.prompt.empty() && negative_prompt.empty() && request.settings.guidance <= 1)
      return {};
    return {"this model reads no text, so prompts and guidance have no effect"};
  }
  std::vector<std::string> warnings;
  const auto check_length = [&](const char* field, const std::string& text) {
    if (const int64_t cut = prompt_encoder_->CountCutTokens(text); cut > 0) {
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

at::Tensor ImageTask::DecoderInput(const at::Tensor& latents) const {
  return (latents / scaling_factor_).to(decoder_dtype_);
}

Pixels ImageTask::ToPixels(const at::Tensor& decoder_output) {
  const at::Tensor picture = decoder_output[0].to(at::kFloat);
  const at::Tensor rgb = ((picture / 2 + 0.5).clamp(0, 1) * 255).round().to(at::kByte);
  const auto download = [](const at::Tensor& tensor) {
    return tensor.to(tensor.options().device(at::kCPU), /*non_blocking=*/true);
  };
  return {download(rgb), download(picture.sum().isfinite())};
}

}  // namespace tessera::tasks
