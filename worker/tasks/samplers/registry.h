#pragma once

#include <cstdint>
#include <memory>
#include <optional>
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
  // If the model's own sampler is not implemented, another is the default, with a warning. Throws
  // ModelError only if how the model was trained is not stated or not implemented.
  explicit SamplerRegistry(const weights::Config& scheduler_config);

  const std::string& default_name() const { return default_name_; }
  // Each sampler, alone and with the suffix of each spacing that it takes.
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
    std::vector<Spacing> spacings;
    SamplerFactory factory;  // Empty if the model cannot use this sampler.
    std::string refusal;     // Why it cannot.
  };
  struct Choice {
    const Entry& entry;
    Spacing spacing;
  };

  void ReadEntries(const weights::Config& config);
  std::optional<Choice> Find(const std::string& name) const;
  SamplerOr Attempt(const Choice& choice, int64_t steps, double strength) const;
  std::string Advice(const Choice& choice, int64_t steps, double strength) const;

  std::vector<Entry> entries_;
  std::string default_name_;
  int64_t training_steps_;
};

}  // namespace tessera::tasks
