// The samplers of the registry. Each Read function takes the keys that the diffusers class of its
// sampler takes, with that class's defaults, and throws ModelError for a value that is not
// implemented. DPM-Solver's algorithm and order go by the function, whatever the keys say.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include <absl/status/statusor.h>

#include "worker/tasks/samplers/sampler.h"
#include "worker/tasks/samplers/spacing.h"
#include "worker/weights/config.h"

namespace tessera::tasks {

struct SamplerRun {
  int64_t steps;    // From 1 to the number of training timesteps.
  int64_t skipped;  // The timesteps that strength cuts from the front; fewer than `steps`.
  Spacing spacing;  // One that the registry lists for the sampler.
};

// In a shorter one, lower_order_final has the last steps take lower orders.
inline constexpr size_t kLongMultistepRun = 15;

using SamplerOr = absl::StatusOr<std::unique_ptr<Sampler>>;
// An error's message continues a sentence that starts with the sampler's name.
using SamplerFactory = std::function<SamplerOr(const SamplerRun&)>;

SamplerFactory ReadDdpm(const weights::Config& config);
SamplerFactory ReadDdim(const weights::Config& config);
SamplerFactory ReadPndm(const weights::Config& config);
SamplerFactory ReadEuler(const weights::Config& config);
SamplerFactory ReadEulerAncestral(const weights::Config& config);
SamplerFactory ReadHeun(const weights::Config& config);
SamplerFactory ReadLms(const weights::Config& config);
SamplerFactory ReadDeis(const weights::Config& config);
SamplerFactory ReadUniPc(const weights::Config& config);
SamplerFactory ReadDpm2M(const weights::Config& config);
SamplerFactory ReadDpm2S(const weights::Config& config);
SamplerFactory ReadDpmSde(const weights::Config& config);
SamplerFactory ReadDpm2MSde(const weights::Config& config);
SamplerFactory ReadDpm2MSdeHeun(const weights::Config& config);
SamplerFactory ReadDpm3MSde(const weights::Config& config);
SamplerFactory ReadLcm(const weights::Config& config);
SamplerFactory ReadTcd(const weights::Config& config);

}  // namespace tessera::tasks
