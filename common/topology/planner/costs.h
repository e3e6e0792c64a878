// What a layout costs, from shapes alone. Bytes sent and weight bytes are exact: tests hold them to
// what the workers count. Times are projections, and memory.h has the other memory.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <absl/status/statusor.h>

#include "common/base/extent.h"
#include "common/topology/layout.h"
#include "common/topology/model_shape.h"

namespace tessera::planner {

struct Hardware {
  int devices = 1;
  double memory_bytes = 80e9;
  double link_bytes_per_second = 200e9;
  double link_latency_seconds = 20e-6;
  // With these two, the times follow diffusers' SDXL step in a CUDA graph on an H100.
  double flops_per_second = 425e12;
  double seconds_per_layer = 9e-6;
};

// One micro-batch in one step.
struct StepLoad {
  Extent latent;
  std::array<int64_t, 2> rows_by_branch = {1, 1};
  int step = 0;
  int64_t bytes_per_value = 2;
  int64_t frames = 1;  // For a network whose values have time levels.
};

struct StepCost {
  int64_t bytes = 0;  // Sent by all ranks of a group together.
  double seconds = 0;
};

StepCost CostOfStep(const NetworkShape& network, const Layout& layout,
                    const std::vector<SegmentRange>& stages, const StepLoad& load,
                    const Hardware& hardware);

// The parameters of the denoiser that a rank holds.
int64_t DenoiserParameters(const NetworkShape& denoiser, const Layout& layout,
                           const std::vector<SegmentRange>& stages, const Coordinates& place);

// One image or video, guided if the model reads text, and with no LoRA or ControlNet.
struct Workload {
  Extent image;
  int steps = 1;
  Precision precision = {Dtype::kFp16};
  int64_t frames = 1;
};

struct Forecast {
  Layout layout;
  std::vector<int64_t> weight_bytes;  // By rank in a group.
  int64_t peak_bytes = 0;             // Of the rank that needs most, with tiles if memory is short.
  StepCost warmup_step;               // The same as `step` unless the layout is displaced.
  StepCost step;
  double seconds = 0;  // All steps and the decoding.
};

absl::StatusOr<Forecast> MakeForecast(const ModelShape& model, const Layout& layout,
                                      const Workload& workload, const Hardware& hardware);

}  // namespace tessera::planner
