// What a layout costs. Bytes sent and weight bytes are counted in a pass of the workers' own code.
// Times are projections, and memory.h has the other memory.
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
  double host_bytes_per_second = 25e9;  // PCIe 4.0 with 16 lanes.
};

// The rows of one step.
struct StepLoad {
  Extent latent;
  std::array<int64_t, 2> rows_by_branch = {1, 1};
  Precision precision;
};

// What one rank sends.
struct Traffic {
  int64_t waits = 0;
  int64_t awaited_bytes = 0;     // Sent while the rank waits.
  int64_t background_bytes = 0;  // Sent while it computes.

  int64_t bytes() const { return awaited_bytes + background_bytes; }
};

struct RankCounts {
  int64_t weight_bytes = 0;  // Of the denoiser.
  Traffic first_step;
  Traffic later_step;  // The first after any warm-up.
};

// Finds out what a rank of one model would hold and send.
class Counter {
 public:
  virtual ~Counter() = default;

  virtual RankCounts CountDenoiser(const Layout& layout, const Coordinates& place,
                                   const StepLoad& load) = 0;
  // For one of the `ranks` that decode together. `size` is in pixels.
  virtual Traffic CountDecoder(int rank, int ranks, Extent size, int64_t frames, Dtype dtype) = 0;
};

struct StepCost {
  int64_t bytes = 0;  // Sent by all ranks of a group together.
  double seconds = 0;
};

// One image or video, at the model's default guidance, and with no LoRA or ControlNet.
struct Workload {
  Extent image;
  int steps = 1;
  Precision precision = {Dtype::kFp16};
  int64_t frames = 1;
  TextEncoders text_encoders = TextEncoders::kAuto;
};

struct Forecast {
  Layout layout;
  std::vector<int64_t> weight_bytes;  // By rank in a group.
  int64_t peak_bytes = 0;             // Of the rank that needs most, with tiles if memory is short.
  StepCost warmup_step;               // The same as `step` unless the layout is displaced.
  StepCost step;
  double seconds = 0;         // All steps, the decoding, and fetching text encoders from the host.
  bool text_on_host = false;  // The encoders' weights, which `weight_bytes` then leaves out.
};

absl::StatusOr<Forecast> MakeForecast(const ModelShape& model, const Layout& layout,
                                      const Workload& workload, const Hardware& hardware,
                                      Counter& counter);

}  // namespace tessera::planner
