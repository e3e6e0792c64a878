#pragma once

#include <optional>

#include "common/job/job_spec.h"

namespace tessera::engine {

// Of a job that no client asked for. What is left out is the model's default.
struct Sample {
  int steps = 1;
  std::optional<Extent> size;
  std::optional<int> frames;
  std::optional<float> guidance;
};

// Throws std::invalid_argument for a size or a length that the model cannot make.
JobSpec SampleSpec(const v1::ModelInfo& model, const Sample& sample);

}  // namespace tessera::engine
