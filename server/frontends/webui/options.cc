#include "server/frontends/webui/options.h"

#include <vector>

#include <absl/strings/match.h>

#include "common/base/limits.h"
#include "server/frontends/webui/checkpoints.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

// The requests for which any value but the usual one is refused.
enum class Refused : uint8_t { kNever, kAlways, kImg2Img, kAncestral, kDdim, kUniPc };

struct KnownOption {
  const char* name;
  nlohmann::json usual;
  Refused refused = Refused::kAlways;
  nlohmann::json same = nullptr;  // Another value with the usual one's effect.
};

const std::vector<KnownOption>& KnownOptions() {
  static const std::vector<KnownOption> kOptions = {
      {"CLIP_stop_at_last_layers", 1, Refused::kNever},
      {"enable_pnginfo", true, Refused::kNever},
      {"img2img_fix_steps", false, Refused::kNever},
      {"jpeg_quality", 80, Refused::kNever},
      {"live_previews_enable", false, Refused::kNever},
      {"samples_format", "png", Refused::kNever},
      {"show_progress_every_n_steps", 10, Refused::kNever},

      {"always_discard_next_to_last_sigma", false},
      {"beta_dist_alpha", 0.6},
      {"beta_dist_beta", 0.6},
      {"comma_padding_backtrack", 20},
      {"emphasis", "Original"},
      {"enable_emphasis", true},
      {"face_restoration", false},
      {"forge_additional_modules", nlohmann::json::array()},
      {"hypertile_enable_unet", false},
      {"hypertile_enable_unet_secondpass", false},
      {"hypertile_enable_vae", false},
      {"pad_cond_uncond", false},
      {"pad_cond_uncond_v0", false},
      {"randn_source", "CPU"},
      {"rho", 0},
      {"s_churn", 0},
      {"s_min_uncond", 0},
      {"sd_hypernetwork", "None"},
      {"sd_lora", "None"},
      {"sd_noise_schedule", "Default"},
      {"sd_vae", "None", Refused::kAlways, "Automatic"},
      {"sd_vae_decode_method", "Full"},
      {"sdxl_clip_l_skip", false},
      {"sdxl_crop_left", 0},
      {"sdxl_crop_top", 0},
      {"sgm_noise_multiplier", false},
      {"sigma_max", 0},
      {"sigma_min", 0},
      {"skip_early_cond", 0},
      {"tiling", false},
      {"token_merging_ratio", 0},
      {"token_merging_ratio_hr", 0},
      {"use_downcasted_alpha_bar", false},
      {"use_old_emphasis_implementation", false},
      {"use_old_hires_fix_width_height", false},
      {"use_old_karras_scheduler_sigmas", false},

      {"img2img_background_color", "#ffffff", Refused::kImg2Img},
      {"img2img_color_correction", false, Refused::kImg2Img},
      {"img2img_extra_noise", 0, Refused::kImg2Img},
      {"initial_noise_multiplier", 1, Refused::kImg2Img},
      {"inpainting_mask_weight", 1, Refused::kImg2Img},
      {"overlay_inpaint", true, Refused::kImg2Img},
      {"sd_vae_encode_method", "Full", Refused::kImg2Img},
      {"token_merging_ratio_img2img", 0, Refused::kImg2Img},
      {"upscaler_for_img2img", "None", Refused::kImg2Img, "Lanczos"},

      {"eta_ancestral", 1, Refused::kAncestral},
      {"eta_noise_seed_delta", 0, Refused::kAncestral},
      {"s_noise", 1, Refused::kAncestral},
      {"ddim_discretize", "uniform", Refused::kDdim},
      {"eta_ddim", 0, Refused::kDdim},
      // A web UI's defaults, which stand for diffusers' UniPC.
      {"uni_pc_lower_order_final", true, Refused::kUniPc},
      {"uni_pc_order", 3, Refused::kUniPc},
      {"uni_pc_skip_type", "time_uniform", Refused::kUniPc},
      {"uni_pc_variant", "bh1", Refused::kUniPc}};
  return kOptions;
}

void RefuseUnusual(const JsonFields& options, Refused which) {
  for (const KnownOption& option : KnownOptions()) {
    const nlohmann::json& value = options[option.name];
    if (option.refused != which || value.is_null() || value == option.usual ||
        value == option.same || (IsOff(value) && IsOff(option.usual))) {
      continue;
    }
    options.Refuse(option.name, "is not implemented (set it to " + option.usual.dump() + ")");
  }
}

}  // namespace

nlohmann::json OptionsWith(const nlohmann::json& changes, const std::string& model) {
  nlohmann::json options = {{kCheckpointOption, model}};
  for (const KnownOption& option : KnownOptions()) options[option.name] = option.usual;
  options.update(changes);
  return options;
}

nlohmann::json ReadOptionChanges(const JsonFields& given) {
  constexpr size_t kLongestValue = 256;
  RefuseUnusual(given, Refused::kAlways);
  const auto check_range = [&](const char* name, int32_t least, int32_t most) {
    given.Check(CheckRange(name, given.Whole(name).value_or(least), least, most));
  };
  check_range("CLIP_stop_at_last_layers", 0, 12);
  check_range("jpeg_quality", 1, 100);
  check_range("show_progress_every_n_steps", -1, kMaxSteps);
  if (!given["samples_format"].is_null()) {
    given.Check(CheckChoice("samples_format", given.Text("samples_format"),
                            std::vector<std::string>{"png", "jpg", "jpeg", "webp"}));
  }
  nlohmann::json changes = nlohmann::json::object();
  for (const KnownOption& option : KnownOptions()) {
    const nlohmann::json& value = given[option.name];
    if (option.refused == Refused::kAlways || value.is_null()) continue;
    if (value.dump().size() > kLongestValue) given.Refuse(option.name, "is too long");
    changes[option.name] = value;
  }
  return changes;
}

bool IsAncestral(const std::string& scheduler) {
  return absl::StrContains(scheduler, "ancestral") || absl::StrContains(scheduler, "sde");
}

void CheckOptionsFor(const v1::GenerateRequest& request, const JsonFields& options) {
  if (!request.image().empty()) RefuseUnusual(options, Refused::kImg2Img);
  if (IsAncestral(request.scheduler())) RefuseUnusual(options, Refused::kAncestral);
  if (request.scheduler().starts_with("ddim")) RefuseUnusual(options, Refused::kDdim);
  if (request.scheduler().starts_with("unipc")) RefuseUnusual(options, Refused::kUniPc);
}

}  // namespace tessera::server
