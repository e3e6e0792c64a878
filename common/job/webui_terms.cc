#include "common/job/webui_terms.h"

#include <algorithm>
#include <cmath>
#include <span>

#include <absl/strings/match.h>

#include "common/base/limits.h"
#include "common/base/text.h"

namespace tessera {
namespace {

std::optional<std::string> ChoiceLabelled(std::span<const WebUiChoice> choices,
                                          const std::string& label) {
  for (const WebUiChoice& choice : choices) {
    if (absl::EqualsIgnoreCase(label, choice.label)) return choice.ours;
  }
  return std::nullopt;
}

std::string BareFileName(std::string name) {
  if (name.ends_with(']')) name = name.substr(0, name.rfind(" ["));
  name = LooseName(name.substr(name.find_last_of("/\\") + 1));
  for (const std::string_view extension : {".safetensors", ".ckpt", ".gguf", ".pth"}) {
    if (name.ends_with(extension)) name.resize(name.size() - extension.size());
  }
  return name;
}

}  // namespace

std::optional<std::string> UpscalerLabelled(const std::string& label) {
  return ChoiceLabelled(kWebUiUpscalers, label);
}

std::optional<std::string> ResizeLabelled(const std::string& label) {
  return ChoiceLabelled(kWebUiResizes, label);
}

bool NamesFile(const std::string& given, const std::string& ours) {
  constexpr size_t kLongestPath = 4096;
  return given.size() <= kLongestPath && BareFileName(given) == BareFileName(ours);
}

std::optional<std::string> ControlNetNamed(const std::string& given, const v1::ModelInfo& model) {
  for (const std::string& ours : model.controlnets()) {
    if (NamesFile(given, ours)) return ours;
  }
  return std::nullopt;
}

int32_t SideOfWebUi(int32_t side, const v1::ModelInfo& model) {
  const int32_t multiple = std::max(1, model.limits().size_multiple());
  return side < multiple ? side : side - side % multiple;
}

int32_t ClipSkipOfWebUi(int32_t last_layers, const v1::ModelInfo& model) {
  if (model.limits().max_clip_skip() == 0 || model.pipeline().starts_with("StableDiffusionXL"))
    return 0;
  return std::max(last_layers, 1) - 1;
}

std::optional<float> GuidanceOfWebUi(std::optional<float> cfg, std::optional<float> distilled,
                                     const v1::ModelInfo& model) {
  if (!model.has_cfg_above()) return distilled || cfg <= 1 ? distilled : cfg;
  // A web UI's CFG starts above 1 with any model.
  if (cfg && *cfg >= 0) return std::max(0.0F, *cfg - (1 - model.cfg_above()));
  return cfg;
}

void SetStrengthOfWebUi(double denoising, bool takes_all_steps, v1::GenerateRequest& request) {
  request.set_strength(static_cast<float>(denoising));
  // Validation refuses these.
  if (std::isnan(denoising) || denoising < 0 || denoising > 1 || request.steps() < 1 ||
      request.steps() > kMaxSteps) {
    return;
  }
  const auto is = [&](const char* sampler) { return request.scheduler().starts_with(sampler); };
  const double share = std::clamp(denoising, 0.001, 0.999);
  int wanted = request.steps();
  if (takes_all_steps) {
    // No schedule is finer than the model's timesteps, so the lightest touches take fewer steps.
    request.set_steps(std::min(static_cast<int32_t>(wanted / share), kMaxSteps));
    if (request.steps() == kMaxSteps)
      wanted = std::min(wanted, static_cast<int>(share * kMaxSteps));
  } else {
    const int more = is("ddim") || is("pndm") || is("unipc") ? 0 : 1;
    wanted = std::max(1, static_cast<int>(share * wanted) + more);
  }
  // As diffusers' pipelines round.
  const auto taken = [&, steps = request.steps()](double strength) {
    return is("flow-match") ? steps - static_cast<int>(steps - steps * strength)
                            : static_cast<int>(steps * strength);
  };
  double strength = denoising;
  for (int thousandths = static_cast<int>(1000 * denoising); taken(strength) < wanted;)
    strength = ++thousandths / 1000.0;
  request.set_strength(static_cast<float>(strength));
}

}  // namespace tessera
