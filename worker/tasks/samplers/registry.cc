#include "worker/tasks/samplers/registry.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "worker/tasks/samplers/noise_schedule.h"
#include "worker/weights/model_error.h"

namespace tessera::tasks {
namespace {

// How far to look for a number of steps that works. Each try takes time in proportion to it.
constexpr int64_t kAdviceReach = 1000;

struct SamplerKind {
  const char* name;
  const char* class_name;  // Null for a variant of another kind.
  SamplerFactory (*read)(const weights::Config&);
};

SamplerFactory ReadDpmSolverKarras(const weights::Config& config) {
  return ReadDpmSolver(config.With("use_karras_sigmas", "true"));
}

constexpr std::array<SamplerKind, 9> kSamplerKinds = {{
    {"ddpm", "DDPMScheduler", ReadDdpm},
    {"ddim", "DDIMScheduler", ReadDdim},
    {"pndm", "PNDMScheduler", ReadPndm},
    {"euler", "EulerDiscreteScheduler", ReadEuler},
    {"euler-ancestral", "EulerAncestralDiscreteScheduler", ReadEulerAncestral},
    {"dpmpp-2m", "DPMSolverMultistepScheduler", ReadDpmSolver},
    {"dpmpp-2m-karras", nullptr, ReadDpmSolverKarras},
    {"unipc", "UniPCMultistepScheduler", ReadUniPc},
    {"lcm", "LCMScheduler", ReadLcm},
}};

std::string DefaultSamplerName(const weights::Config& config) {
  const auto class_name = config.Get<std::string>("_class_name");
  std::vector<std::string> known;
  for (const SamplerKind& kind : kSamplerKinds) {
    if (kind.class_name == nullptr) continue;
    if (class_name == kind.class_name) {
      const bool karras =
          kind.read == ReadDpmSolver && ReadFlag(config, "use_karras_sigmas", false);
      return karras ? "dpmpp-2m-karras" : kind.name;
    }
    known.emplace_back(kind.class_name);
  }
  config.Refuse("_class_name",
                absl::StrCat("is not implemented (only ", absl::StrJoin(known, ", "), ")"));
}

int64_t StepsKept(int64_t steps, double strength) {
  return static_cast<int64_t>(static_cast<double>(steps) * strength);
}

// The least strength in thousandths that leaves a step.
double LeastStrength(int64_t steps) {
  double thousandths = 1;
  while (StepsKept(steps, thousandths / 1000) < 1) ++thousandths;
  return thousandths / 1000;
}

}  // namespace

SamplerRegistry::SamplerRegistry(const weights::Config& scheduler_config)
    : default_name_(DefaultSamplerName(scheduler_config)),
      training_steps_(ReadTrainingSteps(scheduler_config)) {
  // This would list keys to be read as absent. diffusers does not write it to files.
  scheduler_config.RequireIfPresent({{"_use_default_values", "[]"}});
  for (const SamplerKind& kind : kSamplerKinds) {
    Entry& entry = entries_.emplace_back(Entry{.name = kind.name});
    try {
      entry.factory = kind.read(scheduler_config);
    } catch (const weights::ModelError& error) {
      if (entry.name == default_name_) throw;
      // A client sees this, so it leaves out the file's path.
      const std::string message = error.what();
      entry.refusal = message.substr(message.find(": ") + 2);
    }
  }
}

std::vector<std::string> SamplerRegistry::names() const {
  std::vector<std::string> names;
  for (const Entry& entry : entries_) {
    if (entry.factory) names.push_back(entry.name);
  }
  return names;
}

SamplerOr SamplerRegistry::Make(const std::string& name, int steps, double strength) const {
  const auto entry = std::find_if(entries_.begin(), entries_.end(),
                                  [&](const Entry& other) { return other.name == name; });
  if (entry == entries_.end() || !entry->factory) {
    return absl::InvalidArgumentError(absl::StrCat(
        "scheduler \"", absl::CHexEscape(name), "\": must be one of ", absl::StrJoin(names(), ", "),
        entry == entries_.end() ? "" : absl::StrCat(" (the model's ", entry->refusal, ")")));
  }
  if (std::isnan(strength) || strength <= 0 || strength > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("strength ", strength, ": must be above 0 and at most 1 (try ",
                     strength <= 0 ? LeastStrength(std::max(steps, 1)) : 1, ")"));
  }
  SamplerOr sampler = Attempt(*entry, steps, strength);
  if (sampler.ok()) return sampler;
  return absl::InvalidArgumentError(absl::StrCat(
      "steps ", steps, strength < 1 ? absl::StrCat(" at strength ", strength) : "", ": ", name, " ",
      sampler.status().message(), " (try ", Advice(*entry, steps, strength), ")"));
}

SamplerOr SamplerRegistry::Attempt(const Entry& entry, int64_t steps, double strength) const {
  if (steps < 1) return absl::InvalidArgumentError("takes at least 1 step");
  if (steps > training_steps_) {
    return absl::InvalidArgumentError(
        absl::StrCat("takes no more steps than the model's ", training_steps_, " timesteps"));
  }
  const int64_t kept = StepsKept(steps, strength);
  if (kept == 0) return absl::InvalidArgumentError("needs steps times strength to be at least 1");
  return entry.factory({.steps = steps, .skipped = steps - kept, .full_strength = strength == 1});
}

std::string SamplerRegistry::Advice(const Entry& entry, int64_t steps, double strength) const {
  std::vector<std::string> options;
  const int64_t start = std::clamp<int64_t>(steps, 1, training_steps_);
  for (int64_t distance = 0; distance <= kAdviceReach && options.empty(); ++distance) {
    for (const int64_t other : {start - distance, start + distance}) {
      if (!options.empty() || !Attempt(entry, other, strength).ok()) continue;
      options.push_back(absl::StrCat(other, other == 1 ? " step" : " steps"));
    }
  }
  if (steps >= 1 && StepsKept(steps, strength) == 0 &&
      Attempt(entry, steps, LeastStrength(steps)).ok()) {
    options.push_back(absl::StrCat("strength ", LeastStrength(steps)));
  }
  return options.empty() ? "another scheduler" : absl::StrJoin(options, " or ");
}

}  // namespace tessera::tasks
