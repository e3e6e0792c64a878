#include "server/frontends/webui/scripts.h"

#include <algorithm>
#include <array>

#include <absl/strings/match.h>

#include "common/base/limits.h"
#include "common/job/job_spec.h"
#include "common/job/webui_terms.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

// Scripts have their switch as the first flag among their arguments, or in each of their objects.
bool IsScriptOff(const nlohmann::json& arguments) {
  const auto flag = std::find_if(arguments.begin(), arguments.end(),
                                 [](const auto& each) { return each.is_boolean(); });
  if (flag != arguments.end() && !flag->get<bool>()) return true;
  const auto is_off_object = [](const nlohmann::json& each) {
    return std::ranges::any_of(
        std::array{"enabled", "enable", "ad_tab_enable", "ad_model"},
        [&](const char* name) { return each.contains(name) && IsOff(each[name]); });
  };
  const auto objects = std::count_if(arguments.begin(), arguments.end(),
                                     [](const auto& each) { return each.is_object(); });
  return objects == 0 ? IsOff(arguments)
                      : objects == std::count_if(arguments.begin(), arguments.end(), is_off_object);
}

bool NamesIpAdapter(const std::string& given) {
  const std::string name = absl::AsciiStrToLower(given);
  return absl::StrContains(name, "ip-adapter") || absl::StrContains(name, "ip_adapter") ||
         absl::StrContains(name, "ipadapter");
}

// A unit's choices come by their labels or their numbers.
bool IsFirstChoice(const JsonFields& unit, const std::string& name, const char* label) {
  return IsOff(unit[name]) || absl::EndsWithIgnoreCase(unit.Text(name), label);
}

std::string ResizeOfUnit(const JsonFields& unit) {
  const std::string given = unit.Text("resize_mode");
  if (given.empty()) return "crop";
  if (given == "0" || given == "1" || given == "2") return kWebUiResizes[given[0] - '0'].ours;
  const std::optional<std::string> resize = ResizeLabelled(given);
  if (!resize)
    unit.Refuse("resize_mode", "must be Just Resize, Crop and Resize or Resize and Fill");
  return resize.value_or("");
}

// Empty if it has none of its own.
std::string ImageOfUnit(const JsonFields& unit) {
  const char* const name = IsOff(unit["image"]) ? "input_image" : "image";
  if (!unit[name].is_object()) return unit.File(name, unit[name]);
  const JsonFields pair = unit.Within(name, unit[name]);
  pair.RefuseIfOn("mask", "a unit's mask is not implemented");
  return pair.File("image", pair["image"]);
}

void AddImagePrompt(const JsonFields& unit, std::string image, const v1::ModelInfo& model,
                    v1::GenerateRequest& request) {
  if (model.reference_side() == 0)
    unit.Refuse("model", "this server was started without --ip-adapter");
  for (const char* name : {"module", "model"}) {
    const std::string given = absl::AsciiStrToLower(unit.Text(name));
    if (absl::StrContains(given, "face_id") || absl::StrContains(given, "faceid") ||
        absl::StrContains(given, "insightface")) {
      unit.Refuse(name, "FaceID is not implemented");
    }
  }
  unit.RefuseIfOn("guidance_start", "an IP-Adapter acts in all steps (set it to 0)");
  if (unit.Number("guidance_end").value_or(1) != 1)
    unit.Refuse("guidance_end", "an IP-Adapter acts in all steps (set it to 1)");
  const auto weight = static_cast<float>(unit.Number("weight").value_or(1));
  if (request.has_reference_scale() && request.reference_scale() != weight)
    unit.Refuse("weight", "all IP-Adapter units must have the same");
  request.set_reference_scale(weight);
  request.add_references(std::move(image));
}

void ReadControlUnit(const JsonFields& unit, const v1::ModelInfo& model,
                     v1::GenerateRequest& request) {
  if (!unit.Flag("enabled", true) || (IsOff(unit["model"]) && IsOff(unit["module"]))) return;
  // Before an image is copied for it.
  if (request.controls_size() + request.references_size() >=
      kMaxControls + model.limits().max_references()) {
    return unit.Refuse("model", absl::StrCat("is a unit too many; a request takes ", kMaxControls,
                                             " ControlNets"));
  }
  for (const char* name : {"mask", "mask_image", "effective_region_mask", "advanced_weighting",
                           "ipadapter_input", "batch_images", "guess_mode", "guessmode"}) {
    unit.RefuseIfOn(name, "is not implemented (leave it out)");
  }
  if (!IsFirstChoice(unit, "control_mode", "Balanced"))
    unit.Refuse("control_mode", "only Balanced is implemented");
  if (HasHires(request) && !IsFirstChoice(unit, "hr_option", "Both"))
    unit.Refuse("hr_option", "only Both is implemented");

  std::string image = ImageOfUnit(unit);
  const bool has_own_image = !image.empty();
  if (!has_own_image) image = request.image();
  const std::string given = unit.Text("model");
  const std::optional<std::string> name = ControlNetNamed(given, model);
  const bool is_image_prompt = !name && NamesIpAdapter(given);
  if (!is_image_prompt) {
    unit.RefuseIfOn("module",
                    "this server has no preprocessors: send the edges, depth or pose as the unit's "
                    "image, with the module \"none\"");
  }
  if (image.empty()) unit.Refuse("image", "is required");
  if (is_image_prompt) return AddImagePrompt(unit, std::move(image), model, request);

  v1::Control& control = *request.add_controls();
  control.set_name(name.value_or(given));
  control.set_image(std::move(image));
  control.set_scale(static_cast<float>(unit.Number("weight").value_or(1)));
  control.set_start(static_cast<float>(unit.Number("guidance_start").value_or(0)));
  control.set_end(static_cast<float>(unit.Number("guidance_end").value_or(1)));
  control.set_resize(has_own_image ? ResizeOfUnit(unit) : request.resize());
}

}  // namespace

std::vector<std::string> UnitModels(const v1::ModelInfo& model) {
  std::vector<std::string> names(model.controlnets().begin(), model.controlnets().end());
  if (model.reference_side() > 0) names.emplace_back("ip-adapter");
  return names;
}

void ReadScripts(const JsonFields& fields, const v1::ModelInfo& model,
                 v1::GenerateRequest& request) {
  fields.RefuseIfOn("script_name", "this server runs no scripts");
  fields.RefuseIfOn("controlnet_units", "give them as alwayson_scripts.controlnet.args");
  const nlohmann::json& all = fields["alwayson_scripts"];
  const JsonFields scripts = fields.Within("alwayson_scripts", all);
  if (!all.is_object()) return;
  for (const auto& [name, script] : all.items()) {
    const std::string shown = OneLine(name.substr(0, 40));
    const JsonFields members = scripts.Within(shown, script);
    const nlohmann::json& arguments = members["args"];
    if (!absl::EqualsIgnoreCase(name, "controlnet")) {
      if (IsScriptOff(arguments)) continue;
      fields.Check(Invalid("alwayson_scripts.", shown, ": is not implemented (switch it off)"));
    } else if (arguments.is_array()) {
      for (size_t i = 0; i < arguments.size(); ++i)
        ReadControlUnit(members.Within(absl::StrCat("args[", i, "]"), arguments[i]), model,
                        request);
    } else {
      members.RefuseIfOn("args", "must be a list of units");
    }
  }
}

}  // namespace tessera::server
