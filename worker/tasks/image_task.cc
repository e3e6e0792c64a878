#include "worker/tasks/image_task.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_cat.h>

#include "common/limits.h"

namespace tessera::tasks {

at::ScalarType DecoderDtype(const models::ImageModel& model, const at::TensorOptions& options) {
  const at::ScalarType dtype = options.dtype().toScalarType();
  return dtype == at::kHalf && model.decoder.overflows_fp16 ? at::kFloat : dtype;
}

ModelDescription Describe(const models::ImageModel& model) {
  model.scheduler.Choice("_class_name", {"EulerDiscreteScheduler"});
  const int64_t max_steps =
      std::min<int64_t>(kMaxSteps, NoiseSchedule(model.scheduler).training_steps());

  const auto side = static_cast<int32_t>(
      std::min(model.default_side, static_cast<int64_t>(std::sqrt(kMaxPixels))));
  return {.pipeline = model.pipeline,
          .denoiser_parameters = model.denoiser.parameters(),
          .schedulers = {"euler"},
          .defaults = {.width = side,
                       .height = side,
                       .steps = static_cast<int32_t>(std::min(model.default_steps, max_steps)),
                       .guidance = static_cast<float>(model.default_guidance),
                       .scheduler = "euler"},
          .size_multiple = 1 << model.decoder.network.input.level,
          .max_steps = static_cast<int32_t>(max_steps)};
}

ImageTask::ImageTask(const models::ImageModel& model, const at::TensorOptions& options, bool starts)
    : options_(options),
      schedule_(model.scheduler),
      latent_(model.decoder.network.input),
      scaling_factor_(model.decoder.scaling_factor),
      decoder_dtype_(DecoderDtype(model, options)) {
  if (!starts) return;
  prompt_encoder_ = model.load_prompt_encoder(options);
  weight_bytes_ = model.text_parameters * static_cast<int64_t>(options.dtype().itemsize());
}

ImageJob ImageTask::NewJob(const ImageRequest& request) const {
  const Extent picture = {request.settings.height, request.settings.width};
  return {request,
          {picture.AtLevel(latent_.level), latent_.channels},
          MakeEulerSampler(schedule_, request.settings.steps),
          options_,
          /*holds_latents=*/prompt_encoder_ != nullptr};
}

nn::Conditioning ImageTask::Condition(const ImageRequest& request, int branch) const {
  return prompt_encoder_->Encode(branch == 0 ? request.prompt : request.negative_prompt,
                                 {request.settings.height, request.settings.width});
}

std::vector<std::string> ImageTask::Warnings(const ImageRequest& request) const {
  std::vector<std::string> warnings;
  const auto check_length = [&](const char* field, const std::string& text) {
    if (const int64_t cut = prompt_encoder_->CountCutTokens(text); cut > 0) {
      warnings.push_back(absl::StrCat(field, " is longer than the text encoder reads: its last ",
                                      cut, cut == 1 ? " token was cut" : " tokens were cut"));
    }
  };
  check_length("prompt", request.prompt);
  if (IsGuided(request.settings)) {
    check_length("negative_prompt", request.negative_prompt.value_or(""));
  } else if (!request.negative_prompt.value_or("").empty()) {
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
