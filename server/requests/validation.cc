#include "server/requests/validation.h"

#include <algorithm>
#include <array>
#include <limits>

#include <absl/random/random.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "server/requests/checks.h"
#include "server/requests/uploads.h"

namespace tessera::server {
namespace {

absl::Status CheckText(const std::string& field, const std::string& text, int64_t most_bytes) {
  if (std::ssize(text) <= most_bytes) return absl::OkStatus();
  return Invalid(field, " of ", text.size(), " bytes: must be at most ", most_bytes, " bytes");
}

absl::Status ReadLoras(const v1::GenerateRequest& request, const v1::ModelInfo& model,
                       worker::v1::Extras& extras) {
  constexpr size_t kLongestName = 240;  // With its extension, the most that a file's can be.
  if (request.loras().empty()) return absl::OkStatus();
  if (!model.takes_loras()) return Invalid("loras: this server was started without --lora-dir");
  absl::Status status =
      CheckRange("number of loras", request.loras_size(), 0, model.limits().max_loras());
  for (int i = 0; status.ok() && i < request.loras_size(); ++i) {
    v1::Lora& lora = *extras.add_loras() = request.loras(i);
    const std::string& name = lora.name();
    if (name.empty() || name.size() > kLongestName || name[0] == '.' ||
        absl::StrContains(name, '/') || OneLine(name) != name) {
      return Invalid("lora ", Quoted(name),
                     ": must be the name of a file in the server's --lora-dir, and no path");
    }
    if (!lora.has_scale()) lora.set_scale(1);
    status = CheckRange("lora scale", lora.scale(), -kMaxScale, kMaxScale);
  }
  return status;
}

absl::Status CheckCacheInterval(int32_t interval, const v1::Limits& limits) {
  if (interval > 1 && limits.max_cache_interval() <= 1) {
    return Invalid("cache_interval ", interval,
                   ": needs a UNet that is served without pipeline, patch and --shard-weights");
  }
  return CheckRange("cache_interval", interval, 1, std::max(1, limits.max_cache_interval()));
}

absl::Status ReadExtras(const v1::GenerateRequest& request, const v1::ModelInfo& model,
                        worker::v1::Extras& extras) {
  constexpr int kDefaultQuality = 90;
  extras.set_guidance_rescale(request.guidance_rescale());
  extras.set_clip_skip(request.clip_skip());
  extras.set_cache_interval(request.has_cache_interval() ? request.cache_interval() : 1);
  extras.set_format(request.format().empty() ? "png" : request.format());
  extras.set_quality(request.has_quality() ? request.quality() : kDefaultQuality);
  if (request.metadata()) extras.set_metadata_model(model.name());
  absl::Status status = CheckRange("guidance_rescale", extras.guidance_rescale(), 0.0F, 1.0F);
  status.Update(CheckRange("clip_skip", extras.clip_skip(), 0, model.limits().max_clip_skip()));
  status.Update(CheckCacheInterval(extras.cache_interval(), model.limits()));
  status.Update(CheckChoice("format", extras.format(), std::array{"png", "jpeg", "webp"}));
  status.Update(CheckRange("quality", extras.quality(), 1, 100));
  status.Update(ReadLoras(request, model, extras));
  return status;
}

// Once the size is settled.
absl::Status ReadVideo(const v1::GenerateRequest& request, const v1::ModelInfo& model,
                       v1::Settings& settings) {
  if (model.task() != v1::TASK_VIDEO) {
    if (!request.has_frames() && !request.has_frame_rate()) return absl::OkStatus();
    return Invalid(request.has_frames() ? "frames" : "frame_rate",
                   ": this model makes still images");
  }
  if (request.has_frames()) settings.set_frames(request.frames());
  if (request.has_frame_rate()) settings.set_frame_rate(request.frame_rate());
  absl::Status status = CheckFrames(settings.frames(), {settings.height(), settings.width()},
                                    model.limits().frame_multiple(), model.limits().max_frames());
  status.Update(CheckRange("frame_rate", settings.frame_rate(), 1, kMaxFrameRate));
  return status;
}

// The fields that every kind of request has.
template <typename Request, typename Checked>
absl::Status ReadCommon(const Request& request, const v1::Limits& limits, Checked& order) {
  order.prompt = request.prompt();
  // 32 bits are all that PyTorch's CPU generator uses, and they survive JSON and JavaScript.
  order.seed = request.has_seed() ? request.seed() : absl::Uniform<uint32_t>(absl::BitGen());
  order.priority = PriorityOf(request.priority());
  if (!v1::Priority_IsValid(request.priority())) {
    return Invalid("priority ", request.priority(),
                   ": must be PRIORITY_LOW, PRIORITY_NORMAL or PRIORITY_HIGH");
  }
  return CheckText("prompt", request.prompt(), limits.max_prompt_bytes());
}

}  // namespace

absl::StatusOr<Order> Validate(const v1::GenerateRequest& request, const v1::ModelInfo& model,
                               const std::function<bool()>& is_cancelled) {
  if (model.task() == v1::TASK_TEXT)
    return Invalid("this model makes text: call Complete, as `tessera complete` does");
  Order order = {.count = request.has_count() ? request.count() : 1,
                 .settings = model.defaults(),
                 .preview_interval = request.preview_interval()};
  if (request.has_negative_prompt()) order.negative_prompt = request.negative_prompt();
  v1::Settings& settings = order.settings;
  if (request.has_width()) settings.set_width(request.width());
  if (request.has_height()) settings.set_height(request.height());
  if (request.has_steps()) settings.set_steps(request.steps());
  if (request.has_guidance()) settings.set_guidance(request.guidance());
  if (request.has_scheduler()) settings.set_scheduler(request.scheduler());
  if (request.cache_interval() > 1)
    settings.add_approximations(absl::StrCat("cache-interval=", request.cache_interval()));

  const v1::Limits& limits = model.limits();
  absl::Status status = CheckRange("steps", settings.steps(), 1, limits.max_steps());
  status.Update(CheckRange("guidance", settings.guidance(), 0.0F, limits.max_guidance()));
  status.Update(CheckRange("count", order.count, 1, limits.max_count()));
  status.Update(ReadCommon(request, limits, order));
  status.Update(CheckText("negative_prompt", request.negative_prompt(), limits.max_prompt_bytes()));
  status.Update(CheckChoice("scheduler", settings.scheduler(), model.schedulers()));
  status.Update(CheckRange("preview_interval", order.preview_interval, 0, kMaxSteps));
  status.Update(ReadExtras(request, model, order.extras));
  // Late, as it alone is slow.
  if (status.ok()) status = ReadUploads(request, model, order, is_cancelled);
  if (status.ok()) status = ReadVideo(request, model, settings);
  if (!status.ok()) return status;
  return order;
}

absl::StatusOr<TextOrder> Validate(const v1::CompleteRequest& request, const v1::ModelInfo& model) {
  if (model.task() != v1::TASK_TEXT)
    return Invalid("this model makes no text: call Generate, as `tessera generate` does");
  const int32_t context = model.limits().context_tokens();
  TextOrder order = {.approximations = model.defaults().approximations()};
  worker::v1::TextSettings& settings = order.settings;
  settings.set_max_tokens(request.has_max_tokens() ? request.max_tokens()
                                                   : std::min(kDefaultTokens, context));
  settings.set_temperature(request.has_temperature() ? request.temperature() : 1);
  settings.set_top_k(request.top_k());
  settings.set_top_p(request.has_top_p() ? request.top_p() : 1);
  absl::Status status = ReadCommon(request, model.limits(), order);
  status.Update(CheckRange("max_tokens", settings.max_tokens(), 1, context));
  status.Update(CheckRange("temperature", settings.temperature(), 0.0F, kMaxTemperature));
  status.Update(CheckRange("top_k", settings.top_k(), 0, std::numeric_limits<int32_t>::max()));
  status.Update(CheckRange("top_p", settings.top_p(), 0.0F, 1.0F));
  status.Update(CheckRange("number of stop strings", request.stop_size(), 0, kMaxStopStrings));
  for (int i = 0; status.ok() && i < request.stop_size(); ++i) {
    const std::string& stop = *settings.add_stop() = request.stop(i);
    status =
        stop.empty() ? Invalid("stop: must not be empty") : CheckText("stop", stop, kMaxStopBytes);
  }
  if (!status.ok()) return status;
  // A token has at least one byte.
  order.longest = std::min<int64_t>(context, std::ssize(order.prompt) + settings.max_tokens());
  return order;
}

Priority PriorityOf(v1::Priority priority) {
  if (priority == v1::PRIORITY_LOW) return Priority::kLow;
  return priority == v1::PRIORITY_HIGH ? Priority::kHigh : Priority::kNormal;
}

absl::Status CheckMemoryBeforeUploads(const v1::GenerateRequest& request,
                                      const v1::ModelInfo& model, const MemoryLimit& memory) {
  const v1::Limits& limits = model.limits();
  const Extent size = {request.height(), request.width()};
  if (model.task() != v1::TASK_IMAGE || request.controls_size() > kMaxControls ||
      !CheckSize(size, limits.size_multiple(), limits.max_pixels()).ok()) {
    return absl::OkStatus();
  }
  const float guidance = request.has_guidance() ? request.guidance() : model.defaults().guidance();
  planner::JobShape job = {.size = size,
                           .is_guided = guidance > 1,
                           .has_image = !request.image().empty(),
                           .has_mask = !request.mask().empty(),
                           .has_previews = request.preview_interval() > 0,
                           .caches_steps = request.cache_interval() > 1};
  for (const v1::Control& control : request.controls()) job.controls.push_back(control.name());
  return memory.Check(job, limits);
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
