// The samplers of the registry. Each Read function takes the keys that the diffusers class of its
// name takes, with that class's defaults, and throws ModelError for a value that is not
// implemented.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include <absl/status/statusor.h>

#include "worker/tasks/samplers/sampler.h"
#include "worker/weights/config.h"

namespace tessera::tasks {

struct SamplerRun {
  int64_t steps;    // From 1 to the number of training timesteps.
  int64_t skipped;  // The timesteps that strength cuts from the front; fewer than `steps`.
  bool full_strength;
};

using SamplerOr = absl::StatusOr<std::unique_ptr<Sampler>>;
// An error's message continues a sentence that starts with the sampler's name.
using SamplerFactory = std::function<SamplerOr(const SamplerRun&)>;

SamplerFactory ReadDdpm(const weights::Config& config);
SamplerFactory ReadDdim(const weights::Config& config);
SamplerFactory ReadPndm(const weights::Config& config);
SamplerFactory ReadEuler(const weights::Config& config);
SamplerFactory ReadEulerAncestral(const weights::Config& config);
SamplerFactory ReadDpmSolver(const weights::Config& config);
SamplerFactory ReadUniPc(const weights::Config& config);
SamplerFactory ReadLcm(const weights::Config& config);

}  // namespace tessera::tasks
