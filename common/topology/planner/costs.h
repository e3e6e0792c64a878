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
#include "common/topology/teams.h"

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
  // For each value that a layer makes, attention's scores too. A GPU hides it behind its products.
  double seconds_per_value = 0;
  double memory_bytes_per_second = 2.5e12;  // Only a text model's steps are bound by it.
};

inline bool IsTransformer(const ModelShape& model) { return model.denoiser.blocks.end > 0; }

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
  int64_t weight_bytes = 0;      // The part of those that is weights, the same for any batch.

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
  int max_batch = 4;  // Such jobs in a micro-batch of a busy server.
};

// What the scheduler counts for one step of one job of `workload`. See StepTime.
inline double CostOfJob(const ModelShape& model, const Workload& workload) {
  return static_cast<double>(workload.image.pixels() * workload.frames * model.branches);
}

// One shape of an elastic layout's teams.
struct TeamForecast {
  StepTime step;
  double decode_seconds = 0;
};

// An elastic layout's memory is that of a rank that works alone. Its other figures are those of the
// quickest team for one job, and of the most productive for many.
struct Forecast {
  Layout layout;
  std::vector<int64_t> weight_bytes;  // By rank in a group.
  int64_t peak_bytes = 0;             // Of the rank that needs most, with tiles if memory is short.
  StepCost warmup_step;               // The same as `step` unless the layout is displaced.
  StepCost step;
  double seconds = 0;         // All steps, the decoding, and fetching text encoders from the host.
  bool text_on_host = false;  // The encoders' weights, which `weight_bytes` then leaves out.
  double decode_seconds = 0;  // Of one job.
  // From one plan of a busy group to the next, with 1 to `max_batch` jobs in every micro-batch.
  std::vector<double> plan_seconds;
  // Of all replicas, with decoding, in the fullest batches that memory allows.
  double images_per_second = 0;
  std::vector<TeamForecast> teams;  // If the layout is elastic, the narrowest first.
};

// What `layout`, which has only cfg and exact bands, takes for a step. It counts one rank.
StepTime ProjectLine(const ModelShape& model, const Layout& layout, const Workload& workload,
                     const Hardware& hardware, Counter& counter);

absl::StatusOr<Forecast> MakeForecast(const ModelShape& model, const Layout& layout,
                                      const Workload& workload, const Hardware& hardware,
                                      Counter& counter);

}  // namespace tessera::planner
