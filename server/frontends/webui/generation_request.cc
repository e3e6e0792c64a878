#include "server/frontends/webui/generation_request.h"

#include <algorithm>
#include <map>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/base/limits.h"
#include "common/job/checkpoint_names.h"
#include "common/job/sampler_names.h"
#include "common/job/webui_terms.h"
#include "common/media/image.h"
#include "common/media/mask.h"
#include "server/frontends/webui/checkpoints.h"
#include "server/frontends/webui/json_fields.h"
#include "server/frontends/webui/options.h"
#include "server/frontends/webui/scripts.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

constexpr double kUsualDenoising = 0.75;
constexpr char kLeaveItOut[] = "is not implemented (leave it out)";

// AUTOMATIC1111's and Forge's, which ignore any other.
const std::vector<std::string>& WebUiFieldNames() {
  static const std::vector<std::string> kNames = absl::StrSplit(
      "alwayson_scripts batch_size cfg_scale clip_skip comments ddim_discretize denoising_strength "
      "disable_extra_networks distilled_cfg_scale do_not_save_grid do_not_save_samples enable_hr "
      "eta firstpass_image firstphase_height firstphase_width force_task_id height "
      "hr_additional_modules hr_cfg hr_checkpoint_name hr_distilled_cfg hr_negative_prompt "
      "hr_prompt hr_resize_x hr_resize_y hr_sampler_name hr_scale hr_scheduler "
      "hr_second_pass_steps hr_upscaler image_cfg_scale include_init_images infotext init_images "
      "initial_noise_multiplier inpaint_full_res inpaint_full_res_padding inpainting_fill "
      "inpainting_mask_invert latent_mask mask mask_blur mask_blur_x mask_blur_y mask_round n_iter "
      "negative_prompt override_settings override_settings_restore_afterwards prompt "
      "refiner_checkpoint refiner_switch_at resize_mode restore_faces s_churn s_min_uncond s_noise "
      "s_tmax s_tmin sampler_index sampler_name save_images scheduler script_args script_name seed "
      "seed_resize_from_h seed_resize_from_w send_images steps styles subseed subseed_strength "
      "tiling width",
      ' ');
  return kNames;
}

void NoteFields(const nlohmann::json& body, WebUiExtras& extras) {
  for (const auto& [name, value] : body.items()) {
    if (std::ranges::count(WebUiFieldNames(), name) == 0) {
      if (const std::string hint = DidYouMean(name, WebUiFieldNames()); !hint.empty())
        extras.warnings.push_back(
            absl::StrCat("unknown field ", Quoted(name), " is ignored", hint));
    } else if (value.is_primitive() && name != "mask") {
      extras.parameters[name] = value;
    }
  }
}

std::optional<float> FloatField(const JsonFields& fields, const std::string& name) {
  const std::optional<double> number = fields.Number(name);
  return number ? std::optional(static_cast<float>(*number)) : std::nullopt;
}

void ReadSeedAndCount(const JsonFields& fields, v1::GenerateRequest& request) {
  // From its text, since a double has too few digits.
  const std::string text(absl::StripSuffix(fields.Text("seed"), ".0"));
  if (uint64_t seed = 0; absl::SimpleAtoi(text, &seed)) {
    request.set_seed(seed);
  } else if (!text.empty() && text != "-1") {
    fields.Refuse("seed", "must be -1 for a random one, or from 0 to 2^64 - 1");
  }
  int32_t count = 1;
  for (const char* name : {"batch_size", "n_iter"}) {
    const int32_t factor = fields.Whole(name).value_or(1);
    fields.Check(CheckRange(name, factor, 1, kMaxCount));
    count *= std::clamp(factor, 1, kMaxCount);
  }
  request.set_count(count);
}

void ReadSampler(const JsonFields& fields, const v1::ModelInfo& model, v1::GenerateRequest& request,
                 WebUiExtras& extras) {
  const std::string name = fields.Text("sampler_name");
  request.set_scheduler(SamplerNamed(name.empty() ? fields.Text("sampler_index") : name,
                                     fields.Text("scheduler"), model));
  request.set_steps(fields.Whole("steps").value_or(model.defaults().steps()));
  if (request.scheduler().starts_with("ddim") && fields.Text("ddim_discretize") != "uniform")
    fields.RefuseIfOn("ddim_discretize", "only uniform is implemented");
  const std::optional<double> eta = fields.Number("eta");
  if (IsAncestral(request.scheduler())) {
    if (eta.value_or(1) != 1) fields.Refuse("eta", "only 1 is implemented for this sampler");
    if (fields.Number("s_noise") != 1) fields.RefuseIfOn("s_noise", "only 1 is implemented");
  } else if (request.scheduler().starts_with("ddim") && eta == 1) {
    // webuiapi sends it unasked.
    extras.warnings.emplace_back("eta 1 is not applied: DDIM ran with 0 (the sampler DDPM has 1)");
  } else if (request.scheduler().starts_with("ddim")) {
    fields.RefuseIfOn("eta", "only 0 is implemented for DDIM");
  }
}

void ReadPromptsAndGuidance(const JsonFields& fields, const v1::ModelInfo& model,
                            v1::GenerateRequest& request) {
  request.set_prompt_syntax("webui");
  request.set_prompt(fields.Text("prompt"));
  // To SDXL in a web UI an empty one is all zeros, as none is here.
  if (std::string negative = fields.Text("negative_prompt"); !negative.empty())
    request.set_negative_prompt(std::move(negative));
  const std::optional<float> cfg = FloatField(fields, "cfg_scale");
  const std::optional<float> distilled = FloatField(fields, "distilled_cfg_scale");
  request.set_guidance(
      GuidanceOfWebUi(cfg, distilled, model).value_or(model.defaults().guidance()));
  if (model.reads_text() && !model.has_cfg_above() && distilled && cfg > 1)
    fields.Refuse("cfg_scale", "this model runs without CFG (set it to 1)");
}

void RefuseWhatIsLacking(const JsonFields& fields, const v1::GenerateRequest& request) {
  for (const char* name : {"restore_faces", "tiling", "subseed_strength", "s_churn", "s_min_uncond",
                           "disable_extra_networks", "firstpass_image", "latent_mask"}) {
    fields.RefuseIfOn(name, kLeaveItOut);
  }
  fields.RefuseIfOn("styles", "this server has none (put their words in the prompt)");
  fields.RefuseIfOn("infotext", "is not implemented (give each setting as its field)");
  const int32_t width = fields.Whole("seed_resize_from_w").value_or(0);
  const int32_t height = fields.Whole("seed_resize_from_h").value_or(0);
  if (width > 0 && height > 0 && (width != request.width() || height != request.height()))
    fields.Refuse("seed_resize_from_w", kLeaveItOut);
}

bool NamesChosen(const std::string& title, const ChosenModel& chosen) {
  return CheckpointsNamed(title, chosen.among) == std::vector{chosen.info.name()};
}

// The second pass has the first one's prompts, sampler, scales and model.
void RefuseOtherSecondPass(const JsonFields& fields, const ChosenModel& chosen,
                           const v1::GenerateRequest& request) {
  const v1::ModelInfo& model = chosen.info;
  constexpr char kSame[] = "both passes have the first one's (leave it out)";
  const auto own = [&](const char* name, const std::string& first) {
    const std::string given = fields.Text(name);
    return given.empty() || given.starts_with("Use same ") ? first : given;
  };
  for (const auto& [name, first] : {std::pair("hr_prompt", request.prompt()),
                                    {"hr_negative_prompt", request.negative_prompt()}}) {
    if (const std::string given = fields.Text(name); !given.empty() && given != first)
      fields.Refuse(name, kSame);
  }
  if (const std::string title = own("hr_checkpoint_name", "");
      !title.empty() && !NamesChosen(title, chosen))
    fields.Refuse("hr_checkpoint_name", kSame);
  const auto [sampler, schedule] = WebUiNameOf(request.scheduler());
  if (SamplerNamed(own("hr_sampler_name", sampler), schedule, model) != request.scheduler())
    fields.Refuse("hr_sampler_name", kSame);
  if (SamplerNamed(sampler, own("hr_scheduler", schedule), model) != request.scheduler())
    fields.Refuse("hr_scheduler", kSame);
  const char* const scale = model.has_cfg_above() ? "hr_cfg" : "hr_distilled_cfg";
  const std::optional<float> second = FloatField(fields, scale);
  if (second && GuidanceOfWebUi(second, second, model) != request.guidance())
    fields.Refuse(scale, kSame);
  if (fields["hr_additional_modules"] != nlohmann::json::array({"Use same choices"}))
    fields.RefuseIfOn("hr_additional_modules", kSame);
}

void ReadHiresFix(const JsonFields& fields, const ChosenModel& chosen,
                  v1::GenerateRequest& request) {
  const v1::ModelInfo& model = chosen.info;
  for (const char* name : {"firstphase_width", "firstphase_height"})
    fields.RefuseIfOn(name, "give the first pass as width and height, and hr_scale");
  RefuseOtherSecondPass(fields, chosen, request);
  const int32_t width = fields.Whole("hr_resize_x").value_or(0);
  const int32_t height = fields.Whole("hr_resize_y").value_or(0);
  if (width != 0) request.set_hires_width(SideOfWebUi(width, model));
  if (height != 0) request.set_hires_height(SideOfWebUi(height, model));
  if (width == 0 && height == 0)
    request.set_hires_scale(FloatField(fields, "hr_scale").value_or(2));
  request.set_hires_strength(FloatField(fields, "denoising_strength").value_or(kUsualDenoising));
  if (const int32_t steps = fields.Whole("hr_second_pass_steps").value_or(0); steps != 0)
    request.set_hires_steps(steps);
  const std::string label = fields.Text("hr_upscaler");
  request.set_hires_upscaler(UpscalerLabelled(label).value_or(""));
  if (label.empty() || !request.hires_upscaler().empty()) return;
  fields.Refuse("hr_upscaler",
                "must be one of " +
                    absl::StrJoin(kWebUiUpscalers, ", ", [](std::string* out, WebUiChoice each) {
                      out->append(each.label);
                    }));
}

void ReadRefinerSwitch(const JsonFields& fields, const ChosenModel& chosen,
                       const std::string& refiner, v1::GenerateRequest& request) {
  constexpr char kField[] = "refiner_checkpoint";
  const float start = FloatField(fields, "refiner_switch_at").value_or(0.8F);
  const std::string title = CheckpointTitleIn(fields, kField);
  if (IsOff(title) || start >= 1 || NamesChosen(title, chosen)) return;
  if (!chosen.info.has_refiner()) {
    fields.Refuse(kField, "this server has no --refiner for " + chosen.info.name());
  } else if (!CheckpointsNamed(title, chosen.among).empty() &&
             !NamesFile(title, std::string(absl::StripSuffix(refiner, "/")))) {
    // A web UI's folder of checkpoints has the refiner too, so its own name passes.
    fields.Refuse(kField,
                  "no model refines but the server's --refiner (for that, give any name that is "
                  "not in sd-models)");
  }
  request.set_refiner_start(start);
}

// To a web UI, a mask with any transparency marks its opaque part, whatever its colours.
absl::StatusOr<std::string> MaskOfWebUi(std::string file) {
  absl::StatusOr<media::Raster> clear = media::DecodeTransparency(file, kMaxUploadPixels);
  if (!clear.ok()) return Invalid("mask: ", clear.status().message());
  if (clear->pixels.find_first_not_of('\0') == std::string::npos) return file;
  for (char& grey : clear->pixels) grey = static_cast<uint8_t>(grey) < 127 ? '\xff' : '\0';
  return media::EncodeMask(*clear);
}

void ReadInpainting(const JsonFields& fields, v1::GenerateRequest& request) {
  constexpr float kUsualBlur = 4;
  const float across = FloatField(fields, "mask_blur_x").value_or(kUsualBlur);
  const std::optional<float> blur = FloatField(fields, "mask_blur");
  if (!blur && FloatField(fields, "mask_blur_y").value_or(kUsualBlur) != across)
    fields.Refuse("mask_blur_y", "must equal mask_blur_x (give mask_blur)");
  request.set_mask_blur(blur.value_or(across));
  if (!fields.Flag("mask_round", true)) fields.Refuse("mask_round", kLeaveItOut);
  request.set_invert_mask(fields.Flag("inpainting_mask_invert"));
  const int32_t fill = fields.Whole("inpainting_fill").value_or(0);
  if (fill != 0 && fill != 1) fields.Refuse("inpainting_fill", "must be 0 (fill) or 1 (original)");
  request.set_masked_content(fill == 0 ? "fill" : "original");
  if (fields.Flag("inpaint_full_res", true))
    request.set_mask_padding(fields.Whole("inpaint_full_res_padding").value_or(0));
}

void ReadImg2Img(const JsonFields& fields, const JsonFields& options,
                 v1::GenerateRequest& request) {
  const nlohmann::json& images = fields["init_images"];
  if (images.is_array() && images.size() == 1)
    request.set_image(fields.File("init_images", images[0]));
  if (request.image().empty()) fields.Check(Invalid("init_images: must be a list of one image"));
  SetStrengthOfWebUi(fields.Number("denoising_strength").value_or(kUsualDenoising),
                     options.Flag("img2img_fix_steps"), request);
  if (fields.Number("initial_noise_multiplier").value_or(1) != 1)
    fields.Refuse("initial_noise_multiplier", "only 1 is implemented");
  request.set_mask(fields.File("mask", fields["mask"]));
  if (!request.mask().empty()) ReadInpainting(fields, request);
  if (request.has_mask_padding()) return;
  const int32_t resize = fields.Whole("resize_mode").value_or(0);
  if (resize < 0 || resize > 2)
    return fields.Refuse("resize_mode", "must be 0 (stretch), 1 (crop) or 2 (fill)");
  request.set_resize(kWebUiResizes[resize].ours);
}

void ApplyOptions(const JsonFields& options, const v1::ModelInfo& model,
                  v1::GenerateRequest& request) {
  request.set_clip_skip(
      ClipSkipOfWebUi(options.Whole("CLIP_stop_at_last_layers").value_or(1), model));
  request.set_metadata(options.Flag("enable_pnginfo"));
  const std::string format = options.Text("samples_format");
  request.set_format(format == "jpg" ? "jpeg" : format);
  if (const auto quality = options.Whole("jpeg_quality")) request.set_quality(*quality);
  if (options.Flag("live_previews_enable")) {
    request.set_preview_interval(
        std::max(0, options.Whole("show_progress_every_n_steps").value_or(0)));
  }
  CheckOptionsFor(request, options);
}

nlohmann::json InfoOf(const JsonFields& fields, const JsonFields& options,
                      const v1::GenerateRequest& request, const v1::ModelInfo& model) {
  return {{"prompt", request.prompt()},
          {"negative_prompt", request.negative_prompt()},
          {"seed", request.has_seed() ? nlohmann::json(request.seed()) : nlohmann::json(-1)},
          {"subseed", -1},
          {"subseed_strength", 0},
          {"width", request.width()},
          {"height", request.height()},
          {"sampler_name", WebUiNameOf(request.scheduler()).first},
          {"cfg_scale", fields.Number("cfg_scale").value_or(request.guidance())},
          {"steps", fields.Whole("steps").value_or(model.defaults().steps())},
          {"batch_size", fields.Whole("batch_size").value_or(1)},
          {"restore_faces", false},
          {"sd_model_name", model.name()},
          {"sd_model_hash", nullptr},
          {"denoising_strength", fields["denoising_strength"]},
          {"extra_generation_params", nlohmann::json::object()},
          {"index_of_first_image", 0},
          {"styles", nlohmann::json::array()},
          {"clip_skip", options["CLIP_stop_at_last_layers"]}};
}

}  // namespace

absl::Status ReadWebUiRequest(const nlohmann::json& body, bool is_img2img,
                              nlohmann::json option_changes, const ChosenModel& chosen,
                              const std::string& refiner, v1::GenerateRequest& request,
                              WebUiExtras& extras) {
  const v1::ModelInfo& model = chosen.info;
  request.set_model(model.name());
  absl::Status status = CheckMakesImages(model.name(), model.task());
  if (!status.ok()) return status;
  const JsonFields fields(body, status);
  const JsonFields settings = fields.Within("override_settings", fields["override_settings"]);
  nlohmann::json overrides = ReadOptionChanges(settings);
  if (NamesChosen(settings.Text(kCheckpointOption), chosen))
    overrides[kCheckpointOption] = model.name();
  if (!fields.Flag("override_settings_restore_afterwards", true))
    extras.lasting_changes = overrides;
  // SD.Next's field.
  if (const auto layers = fields.Whole("clip_skip"))
    option_changes["CLIP_stop_at_last_layers"] = *layers;
  option_changes.update(overrides);
  const nlohmann::json all_options = OptionsWith(option_changes, model.name());
  const JsonFields options(all_options, status, "option ");

  if (const auto width = fields.Whole("width")) request.set_width(SideOfWebUi(*width, model));
  if (const auto height = fields.Whole("height")) request.set_height(SideOfWebUi(*height, model));
  ReadSeedAndCount(fields, request);
  ReadSampler(fields, model, request, extras);
  ReadPromptsAndGuidance(fields, model, request);
  RefuseWhatIsLacking(fields, request);
  if (is_img2img) {
    ReadImg2Img(fields, options, request);
  } else if (fields.Flag("enable_hr")) {
    ReadHiresFix(fields, chosen, request);
  }
  ReadRefinerSwitch(fields, chosen, refiner, request);
  ReadScripts(fields, model, request);
  ApplyOptions(options, model, request);
  if (!status.ok()) return status;

  if (!request.mask().empty()) {
    absl::StatusOr<std::string> mask = MaskOfWebUi(std::move(*request.mutable_mask()));
    if (!mask.ok()) return mask.status();
    request.set_mask(*std::move(mask));
  }
  extras.sends_images = fields.Flag("send_images", true);
  extras.info = InfoOf(fields, options, request, model);
  NoteFields(body, extras);
  return status;
}

absl::Status InWebUiTerms(const absl::Status& status) {
  static const std::map<std::string, std::string> kNames = {
      {"count", "batch_size times n_iter"},    {"guidance", "cfg_scale"},
      {"hires_height", "hr_resize_y"},         {"hires_scale", "hr_scale"},
      {"hires_steps", "hr_second_pass_steps"}, {"hires_strength", "denoising_strength"},
      {"hires_width", "hr_resize_x"},          {"mask_padding", "inpaint_full_res_padding"},
      {"refiner_start", "refiner_switch_at"},  {"scheduler", "sampler_name"},
      {"strength", "denoising_strength"}};
  const std::string message(status.message());
  if (!absl::IsInvalidArgument(status)) return status;
  if (message.starts_with("image:")) return Invalid("init_images", message.substr(5));
  const auto name = kNames.find(message.substr(0, message.find_first_of(" :")));
  return name == kNames.end() ? status : Invalid(name->second, message.substr(name->first.size()));
}

}  // namespace tessera::server
