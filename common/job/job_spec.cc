#include "common/job/job_spec.h"

#include <algorithm>
#include <utility>

#include <absl/random/random.h>
#include <absl/strings/str_cat.h>

#include "common/base/limits.h"

namespace tessera {
namespace {

// 32 bits are all that PyTorch's CPU generator uses, and they survive JSON and JavaScript.
uint64_t RandomSeed() { return absl::Uniform<uint32_t>(absl::BitGen()); }

}  // namespace

JobSpec ResolveRequest(v1::GenerateRequest request, const v1::ModelInfo& model) {
  constexpr int kDefaultQuality = 90;
  constexpr float kDefaultHiresStrength = 0.7F;
  const v1::Settings& defaults = model.defaults();
  if (!request.has_seed()) request.set_seed(RandomSeed());
  if (!request.has_count()) request.set_count(1);
  if (!request.has_steps()) request.set_steps(defaults.steps());
  if (!request.has_guidance()) request.set_guidance(defaults.guidance());
  if (!request.has_scheduler()) request.set_scheduler(defaults.scheduler());
  if (!request.has_cache_interval()) request.set_cache_interval(1);
  if (!request.has_quality()) request.set_quality(kDefaultQuality);
  if (request.format().empty()) request.set_format("png");
  if (!HasUploads(request)) {
    if (!request.has_width()) request.set_width(defaults.width());
    if (!request.has_height()) request.set_height(defaults.height());
  }
  if (model.task() == v1::TASK_VIDEO) {
    if (!request.has_frames()) request.set_frames(defaults.frames());
    if (!request.has_frame_rate()) request.set_frame_rate(defaults.frame_rate());
  }
  if (!request.image().empty() && !request.has_strength())
    request.set_strength(DefaultStrength(request, model));
  for (v1::Lora& lora : *request.mutable_loras()) {
    if (!lora.has_scale()) lora.set_scale(1);
  }
  for (v1::Control& control : *request.mutable_controls()) {
    if (!control.has_scale()) control.set_scale(1);
    if (!control.has_end()) control.set_end(1);
  }
  if (HasHires(request)) {
    if (!request.has_hires_strength()) request.set_hires_strength(kDefaultHiresStrength);
    if (!request.has_hires_steps()) request.set_hires_steps(request.steps());
    if (request.hires_upscaler().empty()) request.set_hires_upscaler("latent");
  }
  if (model.reference_side() > 0 && !request.references().empty() && !request.has_reference_scale())
    request.set_reference_scale(1);

  JobSpec spec;
  spec.set_branches(model.has_cfg_above() && request.guidance() > model.cfg_above() ? 2 : 1);
  *spec.mutable_approximations() = ApproximationsOf(request, model);
  spec.set_model_name(model.name());
  *spec.mutable_generate() = std::move(request);
  return spec;
}

JobSpec ResolveRequest(v1::CompleteRequest request, const v1::ModelInfo& model) {
  const int32_t context = model.limits().context_tokens();
  if (!request.has_seed()) request.set_seed(RandomSeed());
  if (!request.has_max_tokens()) request.set_max_tokens(std::min(kDefaultTokens, context));
  if (!request.has_temperature()) request.set_temperature(1);
  if (!request.has_top_p()) request.set_top_p(1);

  JobSpec spec;
  spec.set_branches(1);
  *spec.mutable_approximations() = model.defaults().approximations();
  spec.set_model_name(model.name());
  // A token has at least one byte.
  spec.set_max_sequence_tokens(static_cast<int32_t>(
      std::min<int64_t>(context, std::ssize(request.prompt()) + request.max_tokens())));
  *spec.mutable_complete() = std::move(request);
  return spec;
}

google::protobuf::RepeatedPtrField<std::string> ApproximationsOf(const v1::GenerateRequest& request,
                                                                 const v1::ModelInfo& model) {
  google::protobuf::RepeatedPtrField<std::string> choices = model.defaults().approximations();
  if (request.cache_interval() > 1)
    choices.Add(absl::StrCat("cache-interval=", request.cache_interval()));
  if (request.cache_threshold() > 0)
    choices.Add(absl::StrCat("cache-threshold=", request.cache_threshold()));
  return choices;
}

std::vector<Extent> ReferenceSizes(const JobSpec& spec) {
  std::vector<Extent> sizes;
  for (const worker::v1::Size& size : spec.reference_sizes())
    sizes.push_back({size.height(), size.width()});
  return sizes;
}

int64_t ReferencePixels(const JobSpec& spec) {
  int64_t pixels = 0;
  for (const Extent size : ReferenceSizes(spec)) pixels += size.pixels();
  return pixels;
}

int ExpectedSteps(const v1::GenerateRequest& request) {
  return std::max(1, static_cast<int>(static_cast<float>(request.steps()) * StrengthOf(request))) +
         request.hires_steps();
}

v1::Settings SettingsOf(const JobSpec& spec) {
  const v1::GenerateRequest& request = spec.generate();
  v1::Settings settings;
  settings.set_width(request.width());
  settings.set_height(request.height());
  settings.set_steps(request.steps());
  settings.set_guidance(request.guidance());
  settings.set_scheduler(request.scheduler());
  if (request.has_strength()) settings.set_strength(request.strength());
  settings.set_frames(request.frames());
  settings.set_frame_rate(request.frame_rate());
  *settings.mutable_approximations() = spec.approximations();
  settings.set_references(request.references_size());
  settings.set_hires_width(request.hires_width());
  settings.set_hires_height(request.hires_height());
  settings.set_hires_steps(request.hires_steps());
  settings.set_hires_strength(request.hires_strength());
  settings.set_refiner_start(request.refiner_start());
  return settings;
}

planner::JobShape ShapeOf(const JobSpec& spec) {
  const v1::GenerateRequest& request = spec.generate();
  planner::JobShape job = {
      .size = FinalSizeOf(request),
      .frames = std::max(1, request.frames()),
      .branches = spec.branches(),
      .has_image = !request.image().empty(),
      .has_mask = !request.mask().empty(),
      .has_previews = request.preview_interval() > 0,
      .caches_steps = request.cache_interval() > 1 || request.cache_threshold() > 0};
  for (const v1::Control& control : request.controls()) job.controls.push_back(control.name());
  job.references = ReferenceSizes(spec);
  job.is_refined = request.has_refiner_start();
  job.text_chunks = std::max(1, spec.text_chunks());
  return job;
}

}  // namespace tessera
