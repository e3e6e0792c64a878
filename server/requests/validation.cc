#include "server/requests/validation.h"

#include <algorithm>
#include <array>
#include <limits>

#include <absl/random/random.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/job/sampler_names.h"
#include "common/model_files/lora_folder.h"
#include "server/requests/checks.h"
#include "server/requests/passes.h"
#include "server/requests/prompts.h"
#include "server/requests/uploads.h"

namespace tessera::server {
namespace {

absl::Status CheckText(const std::string& field, const std::string& text, int64_t most_bytes) {
  if (std::ssize(text) <= most_bytes) return absl::OkStatus();
  return Invalid(field, " of ", text.size(), " bytes: must be at most ", most_bytes, " bytes");
}

absl::Status CheckLoras(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  if (request.loras().empty()) return absl::OkStatus();
  if (!model.takes_loras()) return Invalid("loras: this server was started without --lora-dir");
  absl::Status status =
      CheckRange("number of loras", request.loras_size(), 0, model.limits().max_loras());
  for (int i = 0; status.ok() && i < request.loras_size(); ++i) {
    const std::string& name = request.loras(i).name();
    if (!IsLoraName(name)) {
      return Invalid("lora ", Quoted(name),
                     ": must be the name of a file in the server's --lora-dir, or below it");
    }
    status = CheckRange("lora scale", request.loras(i).scale(), -kMaxScale, kMaxScale);
  }
  return status;
}

// There are too many to list one by one.
absl::Status CheckScheduler(const std::string& name, const v1::ModelInfo& model) {
  const auto& known = model.schedulers();
  if (std::ranges::find(known, name) != known.end()) return absl::OkStatus();
  return Invalid("scheduler ", Quoted(name), ": must be one of ", SamplerChoices(model),
                 DidYouMean(name, {known.begin(), known.end()}));
}

absl::Status CheckClipSkip(int32_t layers, const v1::Limits& limits) {
  if (layers != 0 && limits.max_clip_skip() == 0)
    return Invalid("clip_skip ", layers, ": does not apply to this model (leave it out)");
  return CheckRange("clip_skip", layers, 0, limits.max_clip_skip());
}

absl::Status CheckCacheInterval(int32_t interval, const v1::Limits& limits) {
  if (interval > 1 && limits.max_cache_interval() <= 1) {
    return Invalid(
        "cache_interval ", interval,
        ": needs a UNet that is served without pipeline, patch, sequence and --shard-weights",
        limits.max_cache_threshold() > 0 ? " (try cache_threshold)" : "");
  }
  return CheckRange("cache_interval", interval, 1, std::max(1, limits.max_cache_interval()));
}

absl::Status CheckCacheThreshold(float threshold, const v1::Limits& limits) {
  if (threshold != 0 && limits.max_cache_threshold() == 0) {
    return Invalid("cache_threshold ", threshold,
                   ": needs a transformer, served with no --patch-mode but full_sync",
                   limits.max_cache_interval() > 1 ? " (try cache_interval)" : "");
  }
  return CheckRange("cache_threshold", threshold, 0.0F, limits.max_cache_threshold());
}

absl::Status CheckReferences(int count, const v1::ModelInfo& model) {
  const int most = model.limits().max_references();
  if (count <= most) return absl::OkStatus();
  if (most > 0)
    return Invalid("references: ", count, " files, and this model takes at most ", most);
  return Invalid(
      "references: this model takes none",
      model.has_default_strength() ? " (to start from a file, give it as the image)" : "");
}

absl::Status CheckReferenceScale(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  if (!request.has_reference_scale()) return absl::OkStatus();
  if (model.reference_side() == 0)
    return Invalid(
        "reference_scale: this server was started without --ip-adapter, or that does not fit this "
        "model");
  if (request.references().empty()) return Invalid("reference_scale: needs references");
  return CheckRange("reference_scale", request.reference_scale(), -kMaxScale, kMaxScale);
}

absl::Status CheckStart(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  if (model.needs_mask() && (request.image().empty() || request.mask().empty()))
    return Invalid("this model only inpaints: give an image and a mask");
  if (request.image().empty()) {
    if (!request.mask().empty()) return Invalid("mask: needs an image");
    return request.has_strength() ? Invalid("strength: needs an image") : absl::OkStatus();
  }
  if (!model.has_default_inpaint_strength()) {
    return Invalid(
        "image: this model cannot start from one",
        model.limits().max_references() > 0 ? " (to edit it, give it as a reference)" : "");
  }
  return CheckRange("strength", request.strength(), 0.001F, 1.0F);
}

absl::Status CheckControls(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  absl::Status status = CheckRange("number of controls", request.controls_size(), 0, kMaxControls);
  for (int i = 0; status.ok() && i < request.controls_size(); ++i) {
    const v1::Control& control = request.controls(i);
    status = CheckChoice("control", control.name(), model.controlnets());
    status.Update(CheckRange("control scale", control.scale(), -kMaxScale, kMaxScale));
    status.Update(CheckRange("control start", control.start(), 0.0F, 1.0F));
    status.Update(CheckRange("control end", control.end(), 0.0F, 1.0F));
    if (control.start() >= control.end())
      status.Update(
          Invalid("control start ", control.start(), ": must be below its end, ", control.end()));
  }
  return status;
}

// The size, unless an upload is to decide it, and a video's length.
absl::Status CheckDimensions(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  const v1::Limits& limits = model.limits();
  absl::Status status;
  if (HasSize(request))
    status = CheckSize(SizeOf(request), limits.size_multiple(), limits.max_pixels());
  if (!status.ok()) return status;
  if (model.task() != v1::TASK_VIDEO) {
    if (!request.has_frames() && !request.has_frame_rate()) return absl::OkStatus();
    return Invalid(request.has_frames() ? "frames" : "frame_rate",
                   ": this model makes still images");
  }
  status =
      CheckFrames(request.frames(), SizeOf(request), limits.frame_multiple(), limits.max_frames());
  status.Update(CheckRange("frame_rate", request.frame_rate(), 1, kMaxFrameRate));
  return status;
}

// The fields that every kind of request has.
template <typename Request>
absl::Status CheckCommon(const Request& request, const v1::Limits& limits) {
  if (!v1::Priority_IsValid(request.priority())) {
    return Invalid("priority ", request.priority(),
                   ": must be PRIORITY_LOW, PRIORITY_NORMAL or PRIORITY_HIGH");
  }
  return CheckText("prompt", request.prompt(), limits.max_prompt_bytes());
}

absl::Status CheckResolved(const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  const v1::Limits& limits = model.limits();
  absl::Status status = CheckRange("steps", request.steps(), 1, limits.max_steps());
  status.Update(CheckRange("guidance", request.guidance(), 0.0F, limits.max_guidance()));
  status.Update(CheckRange("count", request.count(), 1, limits.max_count()));
  status.Update(CheckCommon(request, limits));
  status.Update(CheckScheduler(request.scheduler(), model));
  status.Update(CheckRange("preview_interval", request.preview_interval(), 0, kMaxSteps));
  status.Update(CheckRange("guidance_rescale", request.guidance_rescale(), 0.0F, 1.0F));
  status.Update(CheckClipSkip(request.clip_skip(), limits));
  status.Update(CheckCacheInterval(request.cache_interval(), limits));
  status.Update(CheckCacheThreshold(request.cache_threshold(), limits));
  status.Update(CheckChoice("format", request.format(), std::array{"png", "jpeg", "webp"}));
  status.Update(CheckRange("quality", request.quality(), 1, 100));
  status.Update(CheckLoras(request, model));
  status.Update(CheckStart(request, model));
  status.Update(CheckReferences(request.references_size(), model));
  status.Update(CheckUploadOptions(request));
  status.Update(CheckReferenceScale(request, model));
  status.Update(CheckPasses(request, model));
  status.Update(CheckControls(request, model));
  return status.ok() ? CheckDimensions(request, model) : status;
}

absl::Status CheckResolved(const v1::CompleteRequest& request, const v1::ModelInfo& model) {
  absl::Status status = CheckCommon(request, model.limits());
  status.Update(CheckRange("max_tokens", request.max_tokens(), 1, model.limits().context_tokens()));
  status.Update(CheckRange("temperature", request.temperature(), 0.0F, kMaxTemperature));
  status.Update(CheckRange("top_k", request.top_k(), 0, std::numeric_limits<int32_t>::max()));
  status.Update(CheckRange("top_p", request.top_p(), 0.0F, 1.0F));
  status.Update(CheckRange("number of stop strings", request.stop_size(), 0, kMaxStopStrings));
  for (int i = 0; status.ok() && i < request.stop_size(); ++i) {
    status = request.stop(i).empty() ? Invalid("stop: must not be empty")
                                     : CheckText("stop", request.stop(i), kMaxStopBytes);
  }
  return status;
}

}  // namespace

absl::StatusOr<JobSpec> Validate(v1::GenerateRequest request, const v1::ModelInfo& model) {
  if (model.task() == v1::TASK_TEXT)
    return Invalid("this model makes text: call Complete, as `tessera complete` does");
  absl::Status read = CheckText("prompt", request.prompt(), model.limits().max_prompt_bytes());
  read.Update(
      CheckText("negative_prompt", request.negative_prompt(), model.limits().max_prompt_bytes()));
  if (read.ok()) read = ResolvePrompts(request, model);
  if (!read.ok()) return read;
  if (request.has_scheduler()) request.set_scheduler(SamplerNamed(request.scheduler(), model));
  JobSpec spec = ResolveRequest(std::move(request), model);
  absl::Status status = CheckResolved(spec.generate(), model);
  if (status.ok() && HasSize(spec.generate()))
    status = SettleHiresSize(*spec.mutable_generate(), model.limits());
  if (!status.ok()) return status;
  return spec;
}

absl::StatusOr<JobSpec> Validate(const v1::CountTokensRequest& request,
                                 const v1::ModelInfo& model) {
  if (model.task() == v1::TASK_TEXT || !model.reads_text())
    return Invalid("this model has no text encoder whose tokens could be counted");
  absl::Status status = CheckText("prompt", request.prompt(), model.limits().max_prompt_bytes());
  if (!status.ok()) return status;
  JobSpec spec;
  spec.mutable_generate()->set_prompt(request.prompt());
  spec.mutable_generate()->set_prompt_syntax(request.prompt_syntax());
  status = ResolvePrompts(*spec.mutable_generate(), model);
  if (!status.ok()) return status;
  return spec;
}

absl::StatusOr<JobSpec> Validate(v1::CompleteRequest request, const v1::ModelInfo& model) {
  if (model.task() != v1::TASK_TEXT)
    return Invalid("this model makes no text: call Generate, as `tessera generate` does");
  JobSpec spec = ResolveRequest(std::move(request), model);
  if (absl::Status status = CheckResolved(spec.complete(), model); !status.ok()) return status;
  return spec;
}

std::string RequestId(const std::string& given) {
  constexpr size_t kLongest = 64;
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_.:", c);
  };
  if (!given.empty() && given.size() <= kLongest && std::ranges::all_of(given, is_plain))
    return given;
  return absl::StrCat(absl::Hex(absl::Uniform<uint64_t>(absl::BitGen()), absl::kZeroPad16));
}

}  // namespace tessera::server
