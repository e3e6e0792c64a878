#include "common/job/recipe.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/job/infotext.h"
#include "common/job/sampler_names.h"
#include "common/job/webui_terms.h"
#include "common/prompt/request_prompts.h"

namespace tessera {
namespace {

using RecipeSettings = Infotext::Settings;

std::string LabelOfChoice(std::span<const WebUiChoice> choices, const std::string& ours) {
  const auto choice = std::ranges::find(choices, ours, &WebUiChoice::ours);
  return (choice == choices.end() ? choices.front() : *choice).label;
}

void WriteSampling(const JobSpec& spec, uint64_t seed, RecipeSettings& out) {
  const v1::GenerateRequest& request = spec.generate();
  const auto [sampler, schedule] = WebUiNameOf(request.scheduler());
  out = {
      {"Steps", absl::StrCat(request.steps())}, {"Sampler", sampler}, {"Schedule type", schedule}};
  const bool is_embedded = spec.branches() == 1 && request.guidance() > 1;
  if (is_embedded) out.emplace_back("CFG scale", "1");
  out.emplace_back(is_embedded ? "Distilled CFG Scale" : "CFG scale",
                   SpellNumber(request.guidance()));
  out.emplace_back("Seed", absl::StrCat(seed));
  out.emplace_back("Size", absl::StrCat(request.width(), "x", request.height()));
  out.emplace_back("Model", spec.model_name());
  if (request.frames() > 0) {
    out.emplace_back("Frames", absl::StrCat(request.frames()));
    out.emplace_back("FPS", absl::StrCat(request.frame_rate()));
  }
  // Web UIs count the last layer as 1.
  if (request.clip_skip() > 0) out.emplace_back("Clip skip", absl::StrCat(request.clip_skip() + 1));
  if (request.guidance_rescale() > 0)
    out.emplace_back("CFG rescale", SpellNumber(request.guidance_rescale()));
  if (request.cache_interval() > 1)
    out.emplace_back("Cache interval", absl::StrCat(request.cache_interval()));
  if (request.cache_threshold() > 0)
    out.emplace_back("Cache threshold", SpellNumber(request.cache_threshold()));
}

void WritePasses(const v1::GenerateRequest& request, RecipeSettings& out) {
  if (HasHires(request)) {
    out.emplace_back("Denoising strength", SpellNumber(request.hires_strength()));
    if (request.has_hires_scale()) {
      out.emplace_back("Hires upscale", SpellNumber(request.hires_scale()));
    } else {
      out.emplace_back("Hires resize",
                       absl::StrCat(request.hires_width(), "x", request.hires_height()));
    }
    out.emplace_back("Hires steps", absl::StrCat(request.hires_steps()));
    out.emplace_back("Hires upscaler", LabelOfChoice(kWebUiUpscalers, request.hires_upscaler()));
  }
  if (request.has_refiner_start())
    out.emplace_back("Refiner switch at", SpellNumber(request.refiner_start()));
}

void WriteStart(const v1::GenerateRequest& request, RecipeSettings& out) {
  if (request.image().empty()) return;
  out.emplace_back(HasHires(request) ? "Image strength" : "Denoising strength",
                   SpellNumber(request.strength()));
  if (!request.resize().empty() && request.resize() != "stretch")
    out.emplace_back("Resize mode", LabelOfChoice(kWebUiResizes, request.resize()));
  if (request.mask().empty()) return;
  if (request.has_mask_blur()) out.emplace_back("Mask blur", SpellNumber(request.mask_blur()));
  if (request.invert_mask()) out.emplace_back("Mask mode", "Inpaint not masked");
  if (request.masked_content() == "fill") out.emplace_back("Masked content", "fill");
  out.emplace_back("Inpaint area", request.has_mask_padding() ? "Only masked" : "Whole picture");
  if (request.has_mask_padding())
    out.emplace_back("Masked area padding", absl::StrCat(request.mask_padding()));
}

void WriteSteering(const v1::GenerateRequest& request, RecipeSettings& out) {
  if (!request.references().empty())
    out.emplace_back("References", absl::StrCat(request.references_size()));
  if (request.has_reference_scale())
    out.emplace_back("Reference scale", SpellNumber(request.reference_scale()));
  for (int i = 0; i < request.controls_size(); ++i) {
    const v1::Control& control = request.controls(i);
    out.emplace_back(
        absl::StrCat("ControlNet ", i),
        FormatSettings({{"Module", "none"},
                        {"Model", control.name()},
                        {"Weight", SpellNumber(control.scale())},
                        {"Resize Mode", LabelOfChoice(kWebUiResizes, control.resize())},
                        {"Guidance Start", SpellNumber(control.start())},
                        {"Guidance End", SpellNumber(control.has_end() ? control.end() : 1)}}));
  }
}

// Those that the prompt names are there already.
void WriteLoras(const v1::GenerateRequest& request, Infotext& out) {
  if (request.loras().empty()) return;
  std::vector<std::string> uses;
  const auto tags = TaggedLoras(request).value_or(std::vector<v1::Lora>());
  for (const v1::Lora& lora : request.loras()) {
    if (std::ranges::count(tags, lora.name(), &v1::Lora::name) > 0) continue;
    uses.push_back(absl::StrCat(lora.name(), ":", SpellNumber(lora.scale())));
    out.prompt += LoraTag(lora);
  }
  if (!uses.empty()) out.settings.emplace_back("LoRAs", absl::StrJoin(uses, ", "));
}

}  // namespace

std::string SpellNumber(float number) {
  std::array<char, 32> digits = {};
  return {digits.begin(), std::to_chars(digits.begin(), digits.end(), number).ptr};
}

std::string LoraTag(const v1::Lora& lora) {
  return absl::StrCat(" <lora:", lora.name(), ":", SpellNumber(lora.scale()), ">");
}

std::string WriteRecipe(const JobSpec& spec, uint64_t seed) {
  const v1::GenerateRequest& request = spec.generate();
  Infotext infotext = {request.prompt()};
  if (request.has_negative_prompt()) infotext.negative_prompt = request.negative_prompt();
  WriteSampling(spec, seed, infotext.settings);
  WritePasses(request, infotext.settings);
  WriteStart(request, infotext.settings);
  WriteSteering(request, infotext.settings);
  WriteLoras(request, infotext);
  infotext.settings.emplace_back("RNG", "CPU");
  infotext.settings.emplace_back("Prompt syntax", HasWebuiSyntax(request) ? "webui" : "plain");
  return FormatInfotext(std::move(infotext));
}

}  // namespace tessera
