// Runs a fused form beside the reference, on the card that is to use it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <ATen/ATen.h>

#include "worker/kernels/form.h"

namespace tessera::kernels {

struct Comparison {
  bool agrees() const { return error <= tolerance; }

  std::string layer;
  double error = 0;  // The largest difference in any of its ways, over the largest value.
  double tolerance = 0;
  double fused_seconds = 0;  // Of the fastest way.
  double reference_seconds = 0;
};

struct ComparisonOptions {
  at::TensorOptions tensors;
  bool fp8 = false;
  bool timed = false;
  // Records work in a graph and replays it, as serving will. Null if there are no graphs.
  std::function<void(const std::function<void()>&)> replay;
};

// Takes every way that the form has, at small sizes that no tile divides. Empty if the card or the
// dtype has no such form.
std::vector<Comparison> CompareWithReference(Form form, const ComparisonOptions& options);

}  // namespace tessera::kernels
