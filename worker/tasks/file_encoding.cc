#include "worker/tasks/file_encoding.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

namespace tessera::tasks {
namespace {

// Readers split the line at commas and colons, outside JSON strings.
std::string SettingValue(const std::string& text) {
  return text.find_first_of(",:\"\n") == std::string::npos ? text : nlohmann::json(text).dump();
}

}  // namespace

media::Encoding EncodingOf(const JobSpec& spec, uint64_t seed) {
  const v1::GenerateRequest& request = spec.generate();
  const media::Format format = media::kFormats.at(request.format());
  if (!request.metadata()) return {format, request.quality()};
  std::string text = request.prompt();
  if (request.has_negative_prompt())
    absl::StrAppend(&text, "\nNegative prompt: ", request.negative_prompt());
  absl::StrAppend(&text, "\nSteps: ", request.steps(), ", Sampler: ", request.scheduler(),
                  ", CFG scale: ", request.guidance(), ", Seed: ", seed,
                  ", Size: ", request.width(), "x", request.height(),
                  ", Model: ", SettingValue(spec.model_name()));
  if (request.frames() > 0)
    absl::StrAppend(&text, ", Frames: ", request.frames(), ", FPS: ", request.frame_rate());
  if (!request.image().empty())
    absl::StrAppend(&text, ", Denoising strength: ", request.strength());
  // Web UIs count the last layer as 1.
  if (request.clip_skip() > 0) absl::StrAppend(&text, ", Clip skip: ", request.clip_skip() + 1);
  if (request.guidance_rescale() > 0)
    absl::StrAppend(&text, ", CFG rescale: ", request.guidance_rescale());
  if (request.cache_interval() > 1)
    absl::StrAppend(&text, ", Cache interval: ", request.cache_interval());
  if (request.cache_threshold() > 0)
    absl::StrAppend(&text, ", Cache threshold: ", request.cache_threshold());
  if (!request.references().empty())
    absl::StrAppend(&text, ", References: ", request.references_size());
  const auto add_uses = [&](const char* label, const auto& uses) {
    const auto spell = [](std::string* out, const auto& use) {
      absl::StrAppend(out, use.name(), ":", use.scale());
    };
    if (!uses.empty())
      absl::StrAppend(&text, ", ", label, ": ", SettingValue(absl::StrJoin(uses, ", ", spell)));
  };
  add_uses("LoRAs", request.loras());
  add_uses("ControlNets", request.controls());
  return {format, request.quality(), text};
}

}  // namespace tessera::tasks
