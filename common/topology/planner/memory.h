// The memory that one job takes alone, and the VAE's tiles that make it fit. Workers tile by this
// and the server refuses by it. Tests hold it to the peaks that are measured on CPUs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/topology/planner/activations.h"
#include "common/topology/tiling.h"

namespace tessera::planner {

// What a request's memory depends on.
struct JobShape {
  Extent size;  // Of its last pass, which is its largest.
  int64_t frames = 1;
  int branches = 2;
  bool has_image = false;
  bool has_mask = false;
  bool has_previews = false;
  bool caches_steps = false;
  std::vector<std::string> controls;  // One that the model lacks takes nothing.
  std::vector<Extent> references;
  bool is_refined = false;
  int64_t text_chunks = 1;  // See JobSpec.text_chunks.
};

// The same for all the ranks of one pipeline stage, and fixed once they have loaded.
struct StageShape {
  NetworkShape denoiser;
  SegmentRange range;
  NetworkShape decoder;
  NetworkShape encoder;  // Without segments if there is none.
  std::map<std::string, NetworkShape> controls;
  std::map<std::string, NetworkShape> hint_embedders;
  Backend backend;
  Backend vae_backend;
  int64_t workspace_bytes = 0;  // The libraries', whatever the job.
  int64_t room_bytes = 0;       // Free after loading, on the rank that has least.
  NetworkShape refiner;         // Without segments if there is none.
  SegmentRange refiner_range;
};

// Bytes are those of the stage's fullest rank, beside its weights.
struct MemoryPlan {
  int64_t encoder_tile_values = kUntiled;  // For the hint embedders too.
  int64_t decoder_tile_values = kUntiled;
  int64_t admission_bytes = 0;
  int64_t step_bytes = 0;  // With previews.
  int64_t decoding_bytes = 0;

  int64_t peak_bytes() const { return std::max({admission_bytes, step_bytes, decoding_bytes}); }
};

// Takes the largest tiles that leave a tenth of the room to other jobs and graphs, or else those
// that need least. The job fits if its peak is within the room.
MemoryPlan PlanMemory(const StageShape& stage, const Layout& layout, const JobShape& job);

}  // namespace tessera::planner
