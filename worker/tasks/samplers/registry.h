#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/tasks/samplers/families.h"
#include "worker/tasks/samplers/sampler.h"
#include "worker/weights/config.h"

namespace tessera::tasks {

// The samplers that one model can use. Each reads the model's scheduler configuration as diffusers'
// `Class.from_config(pipe.scheduler.config)` does. Copyable, and safe to share between threads.
class SamplerRegistry {
 public:
  // Throws ModelError if the model's own sampler, or a value that it reads, is not implemented.
  explicit SamplerRegistry(const weights::Config& scheduler_config);

  const std::string& default_name() const { return default_name_; }
  // Leaves out the samplers that would read a value that is not implemented.
  std::vector<std::string> names() const;
  int64_t training_steps() const { return training_steps_; }

  // `strength`, in (0, 1], keeps that share of the steps, from the end. A run that cannot be made
  // is an INVALID_ARGUMENT that names the nearest that can. Touches no device.
  absl::StatusOr<std::unique_ptr<Sampler>> Make(const std::string& name, int steps,
                                                double strength = 1) const;

 private:
  struct Entry {
    std::string name;
    SamplerFactory factory;  // Empty if the model cannot use this sampler.
    std::string refusal;     // Why it cannot.
  };

  SamplerOr Attempt(const Entry& entry, int64_t steps, double strength) const;
  std::string Advice(const Entry& entry, int64_t steps, double strength) const;

  std::vector<Entry> entries_;
  std::string default_name_;
  int64_t training_steps_;
};

}  // namespace tessera::tasks
