#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <type_traits>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "common/base/limits.h"
#include "common/base/text.h"
#include "common/job/checkpoint_names.h"
#include "common/job/infotext.h"
#include "common/job/recipe.h"
#include "common/job/sampler_names.h"
#include "common/job/webui_terms.h"

namespace tessera {
namespace {

// What recipes without a "Prompt syntax" have as the sampler, if they are Tessera's.
constexpr std::array kEarlierSamplers = {
    "ddpm",     "ddim",  "pndm", "euler",           "euler-ancestral",
    "dpmpp-2m", "unipc", "lcm",  "dpmpp-2m-karras", "flow-match-euler"};

// These describe an image, and have no part in making it.
constexpr std::array kRemarkLabels = {
    "Batch pos",      "Batch size", "Civitai metadata", "Created Date", "Hashes",   "Lora hashes",
    "Model hash",     "TI",         "TI hashes",        "User",         "VAE hash", "Version",
    "Image CFG scale"};

// Takes settings out one by one. What is left, or cannot be read, is left out.
class RecipeFields {
 public:
  RecipeFields(Infotext::Settings settings, std::vector<std::string>& left_out)
      : settings_(std::move(settings)), left_out_(left_out) {}

  void LeaveOut(const std::string& label, const std::string& value, const std::string& why) {
    constexpr size_t kQuotedBytes = 80;
    left_out_.push_back(
        OneLine(absl::StrCat(label.substr(0, kQuotedBytes), value.empty() ? "" : " ",
                             value.substr(0, kQuotedBytes), ": ", why)));
  }

  bool Has(const std::string& label) { return Find(label) != settings_.end(); }

  std::optional<std::string> Text(const std::string& label) {
    const auto setting = Find(label);
    if (setting == settings_.end()) return std::nullopt;
    std::string value = std::move(setting->second);
    settings_.erase(setting);
    return value;
  }

  // Takes the setting only if it has that value.
  bool TakeIf(const std::string& label, const std::string& value) {
    const auto setting = Find(label);
    return setting != settings_.end() && absl::EqualsIgnoreCase(setting->second, value) &&
           Text(label);
  }

  template <typename T>
  std::optional<T> Number(const std::string& label) {
    const std::optional<std::string> text = Text(label);
    if (!text) return std::nullopt;
    T number = 0;
    if constexpr (std::is_integral_v<T>) {
      if (absl::SimpleAtoi(*text, &number) && number >= 0) return number;
    } else {
      double real = 0;
      if (absl::SimpleAtod(*text, &real) && std::abs(real) < 1e9) return static_cast<T>(real);
    }
    LeaveOut(label, *text, "is not a number that it can have");
    return std::nullopt;
  }

  // The width and the height.
  std::optional<std::pair<int32_t, int32_t>> Size(const std::string& label) {
    const std::optional<std::string> text = Text(label);
    if (!text) return std::nullopt;
    const std::pair<std::string, std::string> sides = absl::StrSplit(*text, 'x');
    std::pair<int32_t, int32_t> size;
    if (absl::SimpleAtoi(sides.first, &size.first) && absl::SimpleAtoi(sides.second, &size.second))
      return size;
    LeaveOut(label, *text, "is not WIDTHxHEIGHT");
    return std::nullopt;
  }

  void LeaveOutTheRest() {
    // It has a dozen settings.
    const auto is_adetailer = [](const auto& each) { return each.first.starts_with("ADetailer"); };
    if (std::erase_if(settings_, is_adetailer) > 0) LeaveOut("ADetailer", "", "is not implemented");
    for (const auto& [label, value] : std::exchange(settings_, {}))
      LeaveOut(label, value, "is not applied");
  }

 private:
  Infotext::Settings::iterator Find(const std::string& label) {
    return std::ranges::find_if(
        settings_, [&](const auto& each) { return absl::EqualsIgnoreCase(each.first, label); });
  }

  Infotext::Settings settings_;
  std::vector<std::string>& left_out_;
};

bool IsOfEarlierRelease(const Infotext::Settings& settings) {
  const auto has = [&](const char* label) {
    return std::ranges::count(settings, label, &Infotext::Settings::value_type::first) > 0;
  };
  return settings.size() > 5 && settings[1].first == "Sampler" && settings[5].first == "Model" &&
         std::ranges::count(kEarlierSamplers, settings[1].second) > 0 && !has("Model hash") &&
         !has("Version");
}

// "NAME:SCALE, NAME:SCALE", whose names may have commas and colons too.
std::vector<std::pair<std::string, float>> NamesAndScales(const std::string& text) {
  std::vector<std::pair<std::string, float>> uses;
  std::string name;
  for (const absl::string_view piece : absl::StrSplit(text, ", ")) {
    const size_t colon = piece.rfind(':');
    float scale = 0;
    if (colon == absl::string_view::npos || !absl::SimpleAtof(piece.substr(colon + 1), &scale)) {
      absl::StrAppend(&name, piece, ", ");
    } else if (std::ssize(uses) < kMaxRequestFields) {
      uses.emplace_back(absl::StrCat(std::exchange(name, ""), piece.substr(0, colon)), scale);
    }
  }
  return uses;
}

class RecipeReader {
 public:
  RecipeReader(const Infotext& infotext, const v1::ModelInfo& model, const v1::ModelList& models)
      : model_(model),
        fields_(infotext.settings, recipe_.left_out),
        is_ours_(fields_.Has("Prompt syntax") || IsOfEarlierRelease(infotext.settings)) {
    ReadPrompts(infotext);
    ReadModel(models);
    ReadSampling();
    ReadGuidance();
    ReadHires();
    ReadRefiner();
    ReadStart();
    ReadSteering();
    for (const char* label : kRemarkLabels) fields_.Text(label);
    fields_.TakeIf("Emphasis", "Original");
    fields_.TakeIf("Civitai resources", "[]");
    fields_.LeaveOutTheRest();
  }

  const Recipe& recipe() const { return recipe_; }

 private:
  void ReadPrompts(const Infotext& infotext) {
    const std::optional<std::string> syntax = fields_.Text("Prompt syntax");
    request_.set_prompt_syntax(syntax.value_or(is_ours_ ? "plain" : "webui"));
    if (!is_ours_) {
      request_.set_prompt(std::string(absl::StripAsciiWhitespace(infotext.prompt)));
      const std::string negative(absl::StripAsciiWhitespace(infotext.negative_prompt.value_or("")));
      if (!negative.empty()) request_.set_negative_prompt(negative);
      return;
    }
    std::string tags;
    for (const auto& [name, scale] : NamesAndScales(fields_.Text("LoRAs").value_or(""))) {
      v1::Lora& lora = *request_.add_loras();
      lora.set_name(name);
      lora.set_scale(scale);
      tags += LoraTag(lora);
    }
    const bool has_tags = syntax && infotext.prompt.ends_with(tags);
    request_.set_prompt(
        infotext.prompt.substr(0, infotext.prompt.size() - (has_tags ? tags.size() : 0)));
    if (infotext.negative_prompt) request_.set_negative_prompt(*infotext.negative_prompt);
  }

  void ReadModel(const v1::ModelList& models) {
    request_.set_model(model_.name());
    const std::optional<std::string> title = fields_.Text("Model");
    if (!title) return;
    const std::vector<std::string> matches = CheckpointsNamed(*title, models);
    if (matches == std::vector{model_.name()}) return;
    if (models.models_size() == 1)
      return fields_.LeaveOut("Model", *title, "this server has " + model_.name());
    fields_.LeaveOut("Model", *title,
                     absl::StrCat("this server has ", matches.empty() ? "none" : "several",
                                  " of that name, so the request is for ", model_.name()));
  }

  void ReadSampling() {
    if (const auto steps = fields_.Number<int32_t>("Steps")) request_.set_steps(*steps);
    if (const auto seed = fields_.Number<uint64_t>("Seed")) request_.set_seed(*seed);
    if (const std::string source = fields_.Text("RNG").value_or(is_ours_ ? "CPU" : "GPU");
        source != "CPU") {
      fields_.LeaveOut("RNG", source,
                       "the noise here is the CPU's, so the seed gives another image");
    }
    if (const auto size = fields_.Size("Size")) {
      request_.set_width(SideOfWebUi(size->first, model_));
      request_.set_height(SideOfWebUi(size->second, model_));
    }
    const std::string sampler = fields_.Text("Sampler").value_or("");
    const std::optional<std::string> schedule = fields_.Text("Schedule type");
    // A web UI that writes no schedule has it in the sampler's name.
    const std::string ours =
        schedule ? SamplerNamed(sampler, *schedule, model_) : SamplerNamed(sampler, model_);
    if (std::ranges::count(model_.schedulers(), ours) > 0) {
      request_.set_scheduler(ours);
    } else if (!ours.empty()) {
      fields_.LeaveOut("Sampler", ours, "this server has none of that name");
    }
    if (const auto frames = fields_.Number<int32_t>("Frames")) request_.set_frames(*frames);
    if (const auto rate = fields_.Number<int32_t>("FPS")) request_.set_frame_rate(*rate);
    if (const auto interval = fields_.Number<int32_t>("Cache interval"))
      request_.set_cache_interval(*interval);
    request_.set_cache_threshold(fields_.Number<float>("Cache threshold").value_or(0));
  }

  void ReadGuidance() {
    const auto cfg = fields_.Number<float>("CFG scale");
    const auto distilled = fields_.Number<float>("Distilled CFG Scale");
    const auto own = distilled ? distilled : cfg;
    if (const auto guidance = is_ours_ ? own : GuidanceOfWebUi(cfg, distilled, model_))
      request_.set_guidance(*guidance);
    if (!model_.has_cfg_above() && distilled && cfg > 1)
      fields_.LeaveOut("CFG scale", SpellNumber(*cfg), "this model runs without CFG");
    const auto check_same = [&](const char* label, std::optional<float> first) {
      if (const auto second = fields_.Number<float>(label); second && second != first)
        fields_.LeaveOut(label, SpellNumber(*second), "both passes have the first one's");
    };
    check_same("Hires CFG Scale", cfg);
    check_same("Hires Distilled CFG Scale", distilled);
    request_.set_guidance_rescale(fields_.Number<float>("CFG rescale").value_or(0));
    const int32_t last_layers = std::max(1, fields_.Number<int32_t>("Clip skip").value_or(1));
    request_.set_clip_skip(is_ours_ ? last_layers - 1 : ClipSkipOfWebUi(last_layers, model_));
  }

  void ReadHires() {
    if (const auto scale = fields_.Number<float>("Hires upscale")) request_.set_hires_scale(*scale);
    if (const auto size = fields_.Size("Hires resize")) {
      if (size->first > 0) request_.set_hires_width(SideOfWebUi(size->first, model_));
      if (size->second > 0) request_.set_hires_height(SideOfWebUi(size->second, model_));
    }
    if (!HasHires(request_)) return;
    if (const auto strength = fields_.Number<float>("Denoising strength"))
      request_.set_hires_strength(*strength);
    if (const auto steps = fields_.Number<int32_t>("Hires steps"); steps > 0)
      request_.set_hires_steps(*steps);
    const std::string upscaler = fields_.Text("Hires upscaler").value_or("Latent");
    request_.set_hires_upscaler(UpscalerLabelled(upscaler).value_or(""));
    if (request_.hires_upscaler().empty())
      fields_.LeaveOut("Hires upscaler", upscaler, "the latents are scaled up in its place");
    fields_.TakeIf("Hires Module 1", "Use same choices");
    fields_.TakeIf("Hires Module 1", "Built-in");
  }

  void ReadRefiner() {
    fields_.Text("Refiner");
    const auto start = fields_.Number<float>("Refiner switch at");
    if (!start || *start >= 1) return;
    if (model_.has_refiner()) return request_.set_refiner_start(*start);
    fields_.LeaveOut("Refiner switch at", SpellNumber(*start), "this server has no refiner");
  }

  void ReadStart() {
    const auto strength =
        fields_.Number<double>(HasHires(request_) ? "Image strength" : "Denoising strength");
    if (!strength) return;
    request_.set_strength(static_cast<float>(*strength));
    if (!is_ours_) SetStrengthOfWebUi(*strength, /*takes_all_steps=*/false, request_);
    request_.set_resize(ResizeLabelled(fields_.Text("Resize mode").value_or("")).value_or(""));

    const bool has_mask =
        std::ranges::any_of(std::array{"Mask blur", "Mask mode", "Masked content", "Inpaint area"},
                            [&](const char* label) { return fields_.Has(label); });
    AskFor(has_mask ? "The image to start from and its mask" : "The image to start from");
    if (!has_mask) return;
    // A web UI always lays the result over the image.
    if (const auto blur = fields_.Number<float>("Mask blur"); blur || !is_ours_)
      request_.set_mask_blur(blur.value_or(0));
    request_.set_invert_mask(fields_.TakeIf("Mask mode", "Inpaint not masked"));
    if (fields_.TakeIf("Masked content", "fill")) request_.set_masked_content("fill");
    const int32_t padding = fields_.Number<int32_t>("Masked area padding").value_or(32);
    if (fields_.TakeIf("Inpaint area", "Only masked")) request_.set_mask_padding(padding);
    fields_.TakeIf("Mask mode", "Inpaint masked");
    fields_.TakeIf("Masked content", "original");
    fields_.TakeIf("Inpaint area", "Whole picture");
  }

  void ReadSteering() {
    if (fields_.Text("References")) AskFor("The reference images");
    if (const auto scale = fields_.Number<float>("Reference scale"))
      request_.set_reference_scale(*scale);
    for (const auto& [name, scale] : NamesAndScales(fields_.Text("ControlNets").value_or(""))) {
      if (v1::Control* control = AddControl(name)) control->set_scale(scale);
    }
    for (int i = 0; i < kMaxControls; ++i) {
      if (const auto unit = fields_.Text(absl::StrCat("ControlNet ", i))) ReadUnit(*unit);
    }
  }

  void ReadUnit(const std::string& text) {
    RecipeFields unit(ParseSettings(text), recipe_.left_out);
    v1::Control* const control = AddControl(unit.Text("Model").value_or(""));
    if (control == nullptr) return;
    if (const auto weight = unit.Number<float>("Weight")) control->set_scale(*weight);
    control->set_start(unit.Number<float>("Guidance Start").value_or(0));
    if (const auto end = unit.Number<float>("Guidance End")) control->set_end(*end);
    control->set_resize(ResizeLabelled(unit.Text("Resize Mode").value_or("")).value_or(""));
    if (!unit.TakeIf("Module", "none") && unit.Has("Module"))
      unit.LeaveOut("ControlNet module", *unit.Text("Module"), "give the map that it makes");
    if (!unit.TakeIf("Control Mode", "Balanced") && unit.Has("Control Mode"))
      unit.LeaveOut("Control mode", *unit.Text("Control Mode"), "only Balanced is implemented");
  }

  v1::Control* AddControl(const std::string& given) {
    const std::optional<std::string> name = ControlNetNamed(given, model_);
    if (!name) {
      fields_.LeaveOut("ControlNet", given, "this server has none of that name");
      return nullptr;
    }
    AskFor("The image of ControlNet " + *name);
    v1::Control* const control = request_.add_controls();
    control->set_name(*name);
    return control;
  }

  void AskFor(const std::string& upload) {
    fields_.LeaveOut(upload, "", "must be given again, since a recipe holds no images");
  }

  const v1::ModelInfo& model_;
  Recipe recipe_;
  v1::GenerateRequest& request_ = recipe_.request;
  RecipeFields fields_;
  const bool is_ours_;  // Its numbers are the request's own, and not a web UI's.
};

}  // namespace

std::string ModelOfRecipe(const std::string& text, const v1::ModelList& models) {
  std::vector<std::string> left_out;
  RecipeFields fields(ParseInfotext(text).settings, left_out);
  const std::vector<std::string> matches =
      CheckpointsNamed(fields.Text("Model").value_or(""), models);
  return matches.size() == 1 ? matches[0] : "";
}

absl::StatusOr<Recipe> ReadRecipe(const std::string& text, const v1::ModelInfo& model,
                                  const v1::ModelList& models) {
  const Infotext infotext = ParseInfotext(text);
  if (std::ranges::count(infotext.settings, "Steps", &Infotext::Settings::value_type::first) > 0)
    return RecipeReader(infotext, model, models).recipe();
  return absl::InvalidArgumentError(
      "the file has no recipe: it was saved without one, or an editor or a site has removed it");
}

}  // namespace tessera
