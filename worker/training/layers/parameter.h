#pragma once

#include <string>
#include <vector>

#include <ATen/ATen.h>

namespace tessera::training {

// A tensor that is trained.
struct Parameter {
  // In a checkpoint. Several name equal runs of its rows, as those of Q, K and V do.
  std::vector<std::string> names;
  at::Tensor value;      // What the layer computes with, in the run's dtype.
  bool is_tied = false;  // Whether a pipeline's first and last stages both hold it.
};
using Parameters = std::vector<Parameter>;

}  // namespace tessera::training
