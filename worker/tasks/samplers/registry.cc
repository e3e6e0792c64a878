#include "worker/tasks/samplers/registry.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "worker/tasks/samplers/fallback.h"
#include "worker/tasks/samplers/noise_schedule.h"
#include "worker/tasks/samplers/ramp.h"
#include "worker/weights/model_error.h"

namespace tessera::tasks {
namespace {

// How far to look for a number of steps that works. Each try takes time in proportion to it.
constexpr int64_t kAdviceReach = 1000;

constexpr unsigned kTakesRamps = 1;
constexpr unsigned kTakesTrailing = 2;
constexpr unsigned kTakesAll = kTakesRamps | kTakesTrailing;

struct SamplerKind {
  const char* name;
  const char* class_name;  // Empty for a variant of another kind.
  SamplerFactory (*read)(const weights::Config&);
  unsigned spacings;
};

constexpr auto kSamplerKinds = std::to_array<SamplerKind>({
    {"ddpm", "DDPMScheduler", ReadDdpm, kTakesTrailing},
    {"ddim", "DDIMScheduler", ReadDdim, kTakesTrailing},
    {"pndm", "PNDMScheduler", ReadPndm, kTakesTrailing},
    {"euler", "EulerDiscreteScheduler", ReadEuler, kTakesAll},
    {"euler-ancestral", "EulerAncestralDiscreteScheduler", ReadEulerAncestral, kTakesAll},
    {"heun", "HeunDiscreteScheduler", ReadHeun, kTakesAll},
    {"lms", "LMSDiscreteScheduler", ReadLms, kTakesAll},
    {"dpmpp-2m", "DPMSolverMultistepScheduler", ReadDpm2M, kTakesAll},
    {"dpmpp-2m-sde", "", ReadDpm2MSde, kTakesAll},
    {"dpmpp-2m-sde-heun", "", ReadDpm2MSdeHeun, kTakesAll},
    {"dpmpp-3m-sde", "", ReadDpm3MSde, kTakesAll},
    {"dpmpp-sde", "DPMSolverSDEScheduler", ReadDpmSde, kTakesAll},
    {"dpmpp-2s", "DPMSolverSinglestepScheduler", ReadDpm2S, kTakesRamps},
    {"deis", "DEISMultistepScheduler", ReadDeis, kTakesAll},
    {"unipc", "UniPCMultistepScheduler", ReadUniPc, kTakesAll},
    {"lcm", "LCMScheduler", ReadLcm, 0},
    {"tcd", "TCDScheduler", ReadTcd, 0},
});

const SamplerKind& KindNamed(const std::string& name) {
  return *std::ranges::find(kSamplerKinds, name, &SamplerKind::name);
}

// Throws if the sampler that the configuration describes is none of the kinds.
const SamplerKind& OwnKind(const weights::Config& config) {
  auto class_name = config.Get<std::string>("_class_name");
  if (class_name.starts_with("EDM")) {
    if (!IsEdm(config)) config.Refuse("_class_name", "is not for a model that has betas");
    class_name =
        class_name == "EDMEulerScheduler" ? "EulerDiscreteScheduler" : class_name.substr(3);
  }
  const auto kind = std::ranges::find(kSamplerKinds, class_name, &SamplerKind::class_name);
  if (class_name.empty() || kind == kSamplerKinds.end())
    config.Refuse("_class_name", "is not implemented");
  if (kind->read != ReadDpm2M && kind->read != ReadDpm2S) return *kind;
  if (kind->read == ReadDpm2M &&
      config.Get<std::string>("algorithm_type", "") == "sde-dpmsolver++") {
    if (config.Get<int64_t>("solver_order", 2) == 3) return KindNamed("dpmpp-3m-sde");
    config.RequireIfPresent({{"solver_order", "2"}});
    return KindNamed(config.Get<std::string>("solver_type", "") == "heun" ? "dpmpp-2m-sde-heun"
                                                                          : "dpmpp-2m-sde");
  }
  config.Choice("algorithm_type", {"dpmsolver++", "deis"});  // diffusers reads both as the first.
  config.RequireIfPresent({{"solver_order", "2"}});
  return *kind;
}

// With the suffix of the configuration's ramp, if the kind inherits it.
std::string DefaultName(const SamplerKind& kind, const weights::Config& config) {
  const bool inherits =
      (kind.spacings & kTakesRamps) != 0 && kind.read != ReadEulerAncestral && !IsEdm(config);
  return absl::StrCat(kind.name, inherits ? SuffixOf(ReadRamp(config)) : "");
}

// These give the denoiser other timesteps or latents than any sampler here would.
void RefuseOtherTraining(const weights::Config& config) {
  config.RequireIfPresent({{"use_flow_sigmas", "false"}});
  if (config.Get<std::string>("prediction_type", "") == "v_prediction")
    config.RequireIfPresent({{"timestep_type", R"("discrete")"}});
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
    : training_steps_(ReadTrainingSteps(scheduler_config)) {
  weights::Config config = scheduler_config;
  RefuseOtherTraining(config);
  try {
    const SamplerKind& own = OwnKind(config);
    own.read(config);
    ReadEntries(config);
    default_name_ = DefaultName(own, config);
  } catch (const weights::ModelError& error) {
    // Another class's default betas might not be the model's.
    if (!StatesBetas(config) && !IsEdm(config)) throw;
    const auto class_name = config.Get<std::string>("_class_name", "");
    if (class_name.starts_with("EDM") && !IsEdm(config))
      config = WithoutKeys(config, {"sigma_max", "sigma_min"});
    ReadEntries(config);
    const bool is_solver =
        absl::StrContains(class_name, "Multistep") || absl::StrContains(class_name, "DPMSolver");
    const SamplerKind& stand_in = KindNamed(is_solver && Find("dpmpp-2m") ? "dpmpp-2m" : "euler");
    if (!Find(stand_in.name)) {
      // All that Euler reads and that says nothing of the training.
      config =
          WithoutKeys(config, {"final_sigmas_type", "interpolation_type", "rho", "sigma_schedule",
                               "steps_offset", "timestep_spacing", "use_beta_sigmas",
                               "use_exponential_sigmas", "use_karras_sigmas"});
      if (!IsEdm(config)) config = WithoutKeys(config, {"sigma_max", "sigma_min"});
      stand_in.read(config);
      ReadEntries(config);
    }
    default_name_ = DefaultName(stand_in, config);
    WarnOfFallback(error.what(), default_name_);
  }
}

void SamplerRegistry::ReadEntries(const weights::Config& config) {
  entries_.clear();
  for (const SamplerKind& kind : kSamplerKinds) {
    Entry& entry = entries_.emplace_back(Entry{.name = kind.name, .spacings = {Spacing::kModel}});
    if ((kind.spacings & kTakesRamps) != 0) {
      entry.spacings.insert(entry.spacings.end(),
                            {Spacing::kKarras, Spacing::kExponential, Spacing::kBeta});
    }
    if ((kind.spacings & kTakesTrailing) != 0 && !IsEdm(config))
      entry.spacings.push_back(Spacing::kTrailing);
    try {
      entry.factory = kind.read(config);
    } catch (const weights::ModelError& error) {
      // A client sees this, so it leaves out the file's path.
      const std::string message = error.what();
      entry.refusal = message.substr(message.find(": ") + 2);
    }
  }
}

std::vector<std::string> SamplerRegistry::names() const {
  std::vector<std::string> names;
  for (const Entry& entry : entries_) {
    if (!entry.factory) continue;
    for (const Spacing spacing : entry.spacings) names.push_back(entry.name + SuffixOf(spacing));
  }
  return names;
}

std::optional<SamplerRegistry::Choice> SamplerRegistry::Find(const std::string& name) const {
  for (const Entry& entry : entries_) {
    for (const Spacing spacing : entry.spacings) {
      if (entry.factory && name == entry.name + SuffixOf(spacing)) return Choice{entry, spacing};
    }
  }
  return std::nullopt;
}

SamplerOr SamplerRegistry::Make(const std::string& name, int steps, double strength) const {
  const std::optional<Choice> choice = Find(name);
  if (!choice) {
    const auto entry = std::ranges::find(entries_, name, &Entry::name);
    return absl::InvalidArgumentError(absl::StrCat(
        "scheduler \"", absl::CHexEscape(name), "\": ",
        entry == entries_.end() ? "there is no such sampler" : "the model's " + entry->refusal));
  }
  if (std::isnan(strength) || strength <= 0 || strength > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("strength ", strength, ": must be above 0 and at most 1 (try ",
                     strength <= 0 ? LeastStrength(std::max(steps, 1)) : 1, ")"));
  }
  SamplerOr sampler = Attempt(*choice, steps, strength);
  if (sampler.ok()) return sampler;
  return absl::InvalidArgumentError(absl::StrCat(
      "steps ", steps, strength < 1 ? absl::StrCat(" at strength ", strength) : "", ": ", name, " ",
      sampler.status().message(), " (try ", Advice(*choice, steps, strength), ")"));
}

SamplerOr SamplerRegistry::Attempt(const Choice& choice, int64_t steps, double strength) const {
  if (steps < 1) return absl::InvalidArgumentError("takes at least 1 step");
  if (steps > training_steps_) {
    return absl::InvalidArgumentError(
        absl::StrCat("takes no more steps than the model's ", training_steps_, " timesteps"));
  }
  const int64_t kept = StepsKept(steps, strength);
  if (kept == 0) return absl::InvalidArgumentError("needs steps times strength to be at least 1");
  return choice.entry.factory({.steps = steps, .skipped = steps - kept, .spacing = choice.spacing});
}

std::string SamplerRegistry::Advice(const Choice& choice, int64_t steps, double strength) const {
  std::vector<std::string> options;
  const int64_t start = std::clamp<int64_t>(steps, 1, training_steps_);
  for (int64_t distance = 0; distance <= kAdviceReach && options.empty(); ++distance) {
    for (const int64_t other : {start - distance, start + distance}) {
      if (!options.empty() || !Attempt(choice, other, strength).ok()) continue;
      options.push_back(absl::StrCat(other, other == 1 ? " step" : " steps"));
    }
  }
  if (steps >= 1 && StepsKept(steps, strength) == 0 &&
      Attempt(choice, steps, LeastStrength(steps)).ok()) {
    options.push_back(absl::StrCat("strength ", LeastStrength(steps)));
  }
  return options.empty() ? "another scheduler" : absl::StrJoin(options, " or ");
}

}  // namespace tessera::tasks
