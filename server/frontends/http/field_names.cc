#include "server/frontends/http/field_names.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "common/base/text.h"

namespace tessera::server {
namespace {

// Each line has the names of one thing. Which of them is right depends on the route and the
// message, so a name may be in several.
constexpr const char* kSynonyms[] = {
    "steps num_inference_steps num_steps inference_steps sampling_steps",
    "guidance guidance_scale cfg_scale cfg",
    "count n num_images_per_prompt num_images batch_size n_iter",
    "scheduler sampler sampler_name sampler_index",
    "seed generator",
    "negative_prompt negative",
    "size width height",
    "format output_format",
    "quality output_compression",
    "preview_interval partial_images",
    "clip_skip clip_stop_at_last_layers",
    "image init_image init_images input_image",
    "strength denoising_strength denoise",
    "resize resize_mode",
    "mask mask_image",
    "mask_padding padding_mask_crop inpaint_full_res inpaint_full_res_padding",
    "mask_blur blur_factor",
    "invert_mask inpainting_mask_invert",
    "masked_content inpainting_fill",
    "hires_scale hr_scale enable_hr",
    "hires_width hr_resize_x",
    "hires_height hr_resize_y",
    "hires_steps hr_second_pass_steps",
    "hires_upscaler hr_upscaler",
    "refiner_start denoising_end refiner_switch_at",
    "references ip_adapter_image",
    "reference_scale ip_adapter_scale",
    "loras lora_weights adapter_names cross_attention_kwargs",
    "controls controlnet controlnet_units control_image controlnet_conditioning_scale",
    "name model path",
    "scale weight strength multiplier conditioning_scale controlnet_conditioning_scale",
    "start guidance_start control_guidance_start",
    "end guidance_end control_guidance_end",
    "frames num_frames",
    "frame_rate fps",
    "max_tokens max_new_tokens",
    "stop stop_strings"};

// The same for snake_case and lowerCamelCase.
std::string Caseless(absl::string_view name) {
  return absl::AsciiStrToLower(absl::StrReplaceAll(name, {{"_", ""}}));
}

}  // namespace

std::string SuggestField(const std::string& given, const std::vector<std::string>& known) {
  constexpr size_t kLongestName = 64;
  if (given.size() > kLongestName) return "";
  const std::string typed = Caseless(given);
  std::vector<std::string> meant = {typed};
  for (const char* line : kSynonyms) {
    const std::vector<std::string> names = absl::StrSplit(Caseless(line), ' ');
    if (std::ranges::count(names, typed) > 0) meant.insert(meant.end(), names.begin(), names.end());
  }
  for (const std::string& name : meant) {
    const auto match = std::ranges::find(known, name, Caseless);
    if (match != known.end()) return DidYouMean(*match, {*match});
  }
  return DidYouMean(given, known);
}

}  // namespace tessera::server
