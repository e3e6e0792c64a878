#include "server/frontends/webui/catalog.h"

#include <map>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "common/base/limits.h"
#include "common/job/infotext.h"
#include "common/job/sampler_names.h"
#include "common/job/webui_terms.h"
#include "common/media/metadata.h"
#include "server/frontends/webui/json_fields.h"
#include "server/frontends/webui/scripts.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

template <typename Items, typename Describe>
nlohmann::json JsonListOf(const Items& items, Describe describe) {
  nlohmann::json list = nlohmann::json::array();
  for (const auto& item : items) list.push_back(describe(item));
  return list;
}

nlohmann::json SamplerList(const v1::ModelInfo& model) {
  return JsonListOf(WebUiSamplers(model), [](const WebUiSampler& sampler) {
    return nlohmann::json{{"name", sampler.name},
                          {"aliases", sampler.aliases},
                          {"options", nlohmann::json::object()}};
  });
}

nlohmann::json ScheduleList() {
  return JsonListOf(WebUiSchedules(), [](const WebUiSchedule& schedule) {
    return nlohmann::json{{"name", schedule.name},
                          {"label", schedule.label},
                          {"aliases", nullptr},
                          {"default_rho", -1},
                          {"need_inner_model", false}};
  });
}

nlohmann::json ScriptList(const v1::ModelInfo& model) {
  const nlohmann::json names =
      UnitModels(model).empty() ? nlohmann::json::array() : nlohmann::json::array({"controlnet"});
  return {{"txt2img", names}, {"img2img", names}};
}

nlohmann::json UnitModelList(const v1::ModelInfo& model) {
  return {{"model_list", UnitModels(model)}};
}

nlohmann::json ControlTypeList(const v1::ModelInfo& model) {
  const nlohmann::json all = {{"module_list", nlohmann::json::array({"none"})},
                              {"model_list", UnitModels(model)},
                              {"default_option", "none"},
                              {"default_model", "None"}};
  return {{"control_types", {{"All", all}}}};
}

nlohmann::json LoraList(const v1::AdapterList& adapters) {
  return JsonListOf(adapters.loras(), [](const std::string& name) {
    return nlohmann::json{
        {"name", name}, {"alias", name}, {"path", name}, {"metadata", nlohmann::json::object()}};
  });
}

nlohmann::json EmbeddingList(const v1::AdapterList& adapters) {
  nlohmann::json loaded = nlohmann::json::object();
  for (const std::string& name : adapters.embeddings()) {
    for (const char* unknown : {"step", "sd_checkpoint", "sd_checkpoint_name", "shape", "vectors"})
      loaded[name][unknown] = nullptr;
  }
  return {{"loaded", loaded}, {"skipped", nlohmann::json::object()}};
}

const std::map<std::string, nlohmann::json>& FixedLists() {
  static const std::map<std::string, nlohmann::json> kLists = {
      {"/controlnet/module_list", nlohmann::json::parse(R"({"module_list": ["none"],
          "module_detail": {"none": {"model_free": false, "sliders": []}}})")},
      {"/controlnet/settings", {{"control_net_unit_count", kMaxControls}}},
      {"/controlnet/version", {{"version", 3}}},
      {"/internal/ping", nlohmann::json::object()},
      {"/queue/status", nlohmann::json::object()},
      {"/sdapi/v1/cmd-flags", {{"api", true}}},
      {"/sdapi/v1/extensions", nlohmann::json::array()},
      {"/sdapi/v1/face-restorers", nlohmann::json::parse(R"([{"name": "None", "cmd_dir": null}])")},
      {"/sdapi/v1/hypernetworks", nlohmann::json::array()},
      {"/sdapi/v1/latent-upscale-modes", JsonListOf(kWebUiUpscalers,
                                                    [](WebUiChoice each) {
                                                      return nlohmann::json{{"name", each.label}};
                                                    })},
      {"/sdapi/v1/prompt-styles", nlohmann::json::array()},
      {"/sdapi/v1/realesrgan-models", nlohmann::json::array()},
      {"/sdapi/v1/schedulers", ScheduleList()},
      {"/sdapi/v1/script-info", nlohmann::json::array()},
      {"/sdapi/v1/sd-modules", nlohmann::json::array()},
      {"/sdapi/v1/sd-vae", nlohmann::json::array()},
      {"/sdapi/v1/upscalers", nlohmann::json::parse(R"([{"name": "None", "model_name": null,
          "model_path": null, "model_url": null, "scale": 4}])")}};
  return kLists;
}

}  // namespace

const nlohmann::json* FixedListAt(const std::string& path) {
  const auto fixed = FixedLists().find(path);
  return fixed == FixedLists().end() ? nullptr : &fixed->second;
}

std::function<nlohmann::json(const v1::ModelInfo&)> ModelListAt(const std::string& path) {
  if (path == "/sdapi/v1/samplers") return SamplerList;
  if (path == "/sdapi/v1/scripts") return ScriptList;
  if (path == "/controlnet/model_list") return UnitModelList;
  if (path == "/controlnet/control_types") return ControlTypeList;
  return nullptr;
}

std::function<nlohmann::json(const v1::AdapterList&)> AdapterListAt(const std::string& path) {
  if (path == "/sdapi/v1/loras") return LoraList;
  if (path == "/sdapi/v1/embeddings") return EmbeddingList;
  return nullptr;
}

absl::StatusOr<std::string> PngInfoJson(const std::string& body) {
  const absl::StatusOr<nlohmann::json> object = ParseJsonObject(body);
  if (!object.ok()) return object.status();
  absl::Status status;
  const JsonFields fields(*object, status);
  const absl::StatusOr<std::string> text =
      media::ReadSettings(fields.File("image", fields["image"]));
  if (!status.ok()) return status;
  if (!text.ok()) return Invalid("image: ", text.status().message());

  const Infotext infotext = ParseInfotext(*text);
  nlohmann::json parameters = {{"Prompt", infotext.prompt},
                               {"Negative prompt", infotext.negative_prompt.value_or("")}};
  for (const auto& [label, value] : infotext.settings) {
    const std::pair<std::string, std::string> sides =
        absl::StrSplit(value, absl::MaxSplits('x', 1));
    if (uint32_t side = 0;
        absl::SimpleAtoi(sides.first, &side) && absl::SimpleAtoi(sides.second, &side)) {
      parameters[label + "-1"] = sides.first;
      parameters[label + "-2"] = sides.second;
    } else {
      parameters[label] = value;
    }
  }
  return nlohmann::json{
      {"info", *text}, {"items", nlohmann::json::object()}, {"parameters", parameters}}
      .dump();
}

}  // namespace tessera::server
