#include "worker/tasks/request.h"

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

media::Encoding EncodingOf(const Request& request) {
  if (!request.metadata_model) return {request.format, request.quality};
  const ImageSettings& settings = request.settings;
  std::string text = request.prompt;
  if (request.negative_prompt)
    absl::StrAppend(&text, "\nNegative prompt: ", *request.negative_prompt);
  absl::StrAppend(&text, "\nSteps: ", settings.steps, ", Sampler: ", settings.scheduler,
                  ", CFG scale: ", settings.guidance, ", Seed: ", request.seed,
                  ", Size: ", settings.width, "x", settings.height,
                  ", Model: ", SettingValue(*request.metadata_model));
  if (settings.frames > 0)
    absl::StrAppend(&text, ", Frames: ", settings.frames, ", FPS: ", settings.frame_rate);
  if (!request.image.empty()) absl::StrAppend(&text, ", Denoising strength: ", settings.strength);
  // Web UIs count the last layer as 1.
  if (request.clip_skip > 0) absl::StrAppend(&text, ", Clip skip: ", request.clip_skip + 1);
  if (request.guidance_rescale > 0)
    absl::StrAppend(&text, ", CFG rescale: ", request.guidance_rescale);
  if (request.cache_interval > 1)
    absl::StrAppend(&text, ", Cache interval: ", request.cache_interval);
  const auto add_uses = [&](const char* label, const auto& uses) {
    const auto spell = [](std::string* out, const auto& use) {
      absl::StrAppend(out, use.name, ":", use.scale);
    };
    if (!uses.empty())
      absl::StrAppend(&text, ", ", label, ": ", SettingValue(absl::StrJoin(uses, ", ", spell)));
  };
  add_uses("LoRAs", request.loras);
  add_uses("ControlNets", request.controls);
  return {request.format, request.quality, text};
}

}  // namespace tessera::tasks
