#include "common/job/sampler_names.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

namespace tessera {
namespace {

constexpr std::array<const char*, 4> kSpacingSuffixes = {"-karras", "-exponential", "-beta",
                                                         "-trailing"};

struct SamplerSpelling {
  const char* ours;
  const char* label;
  const char* aliases = "";    // AUTOMATIC1111's and ComfyUI's, between spaces.
  const char* automatic = "";  // The suffix that AUTOMATIC1111 gives it.
  bool is_trailing = false;    // Without a suffix.
};

constexpr auto kSamplerSpellings = std::to_array<SamplerSpelling>({
    {"dpmpp-2m", "DPM++ 2M", "k_dpmpp_2m", "-karras"},
    {"dpmpp-sde", "DPM++ SDE", "k_dpmpp_sde dpmpp_sde_gpu", "-karras"},
    {"dpmpp-2m-sde", "DPM++ 2M SDE", "k_dpmpp_2m_sde dpmpp_2m_sde_gpu", "-exponential"},
    {"dpmpp-2m-sde-heun", "DPM++ 2M SDE Heun", "k_dpmpp_2m_sde_heun dpmpp_2m_sde_heun_gpu",
     "-exponential"},
    {"dpmpp-3m-sde", "DPM++ 3M SDE", "k_dpmpp_3m_sde dpmpp_3m_sde_gpu", "-exponential"},
    {"dpmpp-2s", "DPM++ 2S"},
    {"euler-ancestral", "Euler a", "k_euler_a k_euler_ancestral"},
    {"euler", "Euler", "k_euler"},
    {"flow-match-euler", "Euler", "k_euler", "", true},
    {"lms", "LMS", "k_lms"},
    {"heun", "Heun", "k_heun"},
    {"deis", "DEIS"},
    {"ddim", "DDIM"},
    {"ddpm", "DDPM"},
    {"pndm", "PLMS"},
    {"unipc", "UniPC", "uni_pc_bh2"},
    {"lcm", "LCM", "k_lcm", "", true},
    {"tcd", "TCD", "", "", true},
});

struct ScheduleSpelling {
  const char* name;
  const char* label;
  const char* suffix;
  const char* brief;  // As in "k_dpmpp_2m_ka".
};

// Of those with one suffix, recipes are written with the first.
constexpr auto kScheduleSpellings = std::to_array<ScheduleSpelling>({
    {"uniform", "Uniform", "", "uniform"},
    {"karras", "Karras", "-karras", "ka"},
    {"exponential", "Exponential", "-exponential", "exp"},
    {"sgm_uniform", "SGM Uniform", "-trailing", "trailing"},
    {"simple", "Simple", "-trailing", "simple"},
    {"normal", "Normal", "", "normal"},
    {"beta", "Beta", "-beta", "beta"},
});

std::string SpellingKey(const std::string& name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name),
                             {{"++", "pp"}, {" ", ""}, {"-", ""}, {"_", ""}});
}

std::vector<std::string> AliasesOf(const SamplerSpelling& sampler) {
  return absl::StrSplit(sampler.aliases, ' ', absl::SkipEmpty());
}

std::optional<std::string> SuffixOfSchedule(std::string_view key) {
  for (const ScheduleSpelling& schedule : kScheduleSpellings) {
    if (key == SpellingKey(schedule.name) || key == schedule.brief) return schedule.suffix;
  }
  return std::nullopt;
}

bool OffersSampler(const v1::ModelInfo& model, const std::string& name) {
  return std::ranges::count(model.schedulers(), name) > 0;
}

// `suffix` is for a name without a schedule. None stands for "Automatic".
std::optional<std::string> FindSampler(const std::string& given,
                                       const std::optional<std::string>& suffix,
                                       const v1::ModelInfo& model) {
  const std::string key = SpellingKey(given);
  for (const SamplerSpelling& sampler : kSamplerSpellings) {
    std::vector<std::string> spellings = AliasesOf(sampler);
    spellings.insert(spellings.end(), {sampler.ours, sampler.label});
    for (const std::string& spelling : spellings) {
      const std::string start = SpellingKey(spelling);
      if (!key.starts_with(start)) continue;
      std::optional<std::string> own =
          key == start ? suffix.value_or(sampler.automatic)
                       : SuffixOfSchedule(std::string_view(key).substr(start.size()));
      if (sampler.is_trailing && own == "-trailing") own = "";
      if (own && OffersSampler(model, sampler.ours + *own)) return sampler.ours + *own;
    }
  }
  return std::nullopt;
}

std::pair<std::string, std::string> SplitOffSpacing(const std::string& scheduler) {
  for (const std::string suffix : kSpacingSuffixes) {
    if (scheduler.ends_with(suffix))
      return {scheduler.substr(0, scheduler.size() - suffix.size()), suffix};
  }
  return {scheduler, ""};
}

}  // namespace

std::vector<WebUiSampler> WebUiSamplers(const v1::ModelInfo& model) {
  std::vector<WebUiSampler> samplers;
  for (const SamplerSpelling& sampler : kSamplerSpellings) {
    if (!OffersSampler(model, sampler.ours)) continue;
    samplers.push_back({sampler.label, AliasesOf(sampler)});
    samplers.back().aliases.emplace_back(sampler.ours);
  }
  return samplers;
}

std::vector<WebUiSchedule> WebUiSchedules() {
  std::vector<WebUiSchedule> schedules = {{"automatic", "Automatic"}};
  for (const ScheduleSpelling& schedule : kScheduleSpellings)
    schedules.push_back({schedule.name, schedule.label});
  return schedules;
}

std::string SamplerNamed(const std::string& given, const v1::ModelInfo& model) {
  if (OffersSampler(model, given)) return given;
  return FindSampler(given, "", model).value_or(given);
}

std::string SamplerNamed(const std::string& sampler, const std::string& schedule,
                         const v1::ModelInfo& model) {
  const std::string& usual = model.defaults().scheduler();
  const std::string key = SpellingKey(schedule);
  if (key.empty() || key == "automatic") {
    if (sampler.empty()) return usual;
    if (OffersSampler(model, sampler)) return sampler;
    return FindSampler(sampler, std::nullopt, model).value_or(sampler);
  }
  const std::string named = sampler.empty() ? SplitOffSpacing(usual).first : sampler;
  const std::optional<std::string> suffix = SuffixOfSchedule(key);
  return (suffix ? FindSampler(named, suffix, model) : std::nullopt)
      .value_or(absl::StrCat(named, " with schedule ", schedule));
}

std::pair<std::string, std::string> WebUiNameOf(const std::string& scheduler) {
  const auto [ours, suffix] = SplitOffSpacing(scheduler);
  for (const SamplerSpelling& sampler : kSamplerSpellings) {
    if (ours != sampler.ours) continue;
    if (sampler.is_trailing && suffix.empty()) return {sampler.label, "Simple"};
    for (const ScheduleSpelling& schedule : kScheduleSpellings) {
      if (suffix == schedule.suffix) return {sampler.label, schedule.label};
    }
  }
  return {scheduler, "Automatic"};
}

std::string SamplerChoices(const v1::ModelInfo& model) {
  // Samplers that take the same suffixes, after those suffixes.
  using Group = std::pair<std::string, std::vector<std::string>>;
  std::vector<Group> groups;
  for (const std::string& name : model.schedulers()) {
    const auto [sampler, own] = SplitOffSpacing(name);
    if (!own.empty() && OffersSampler(model, sampler)) continue;
    std::vector<std::string> suffixes;
    for (const char* suffix : kSpacingSuffixes) {
      if (OffersSampler(model, name + suffix)) suffixes.emplace_back(suffix);
    }
    const std::string note =
        suffixes.empty() ? "" : absl::StrCat(" (also with ", absl::StrJoin(suffixes, ", "), ")");
    auto group = std::ranges::find(groups, note, &Group::first);
    if (group == groups.end()) group = groups.insert(group, {note, {}});
    group->second.push_back(name);
  }
  return absl::StrJoin(groups, "; ", [](std::string* out, const Group& group) {
    absl::StrAppend(out, absl::StrJoin(group.second, ", "), group.first);
  });
}

}  // namespace tessera
