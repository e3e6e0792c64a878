#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <absl/time/time.h>

#include "common/base/choices.h"
#include "common/base/limits.h"
#include "common/model_files/model_files.h"
#include "common/topology/layout.h"

namespace tessera::server {

struct Timeouts {
  absl::Duration silence = absl::Seconds(10);  // Of a worker, or of the coordinator.
  absl::Duration step = absl::Minutes(5);      // For a plan, with its admissions and decoding.
  absl::Duration start = absl::Minutes(30);    // For a group to load.

  // For what has no heartbeat to show that it is under way: a process's start or end, or a restart.
  absl::Duration patience() const { return 6 * silence; }
};

// The limits that an operator may set. A model may allow less.
struct ServingLimits {
  int64_t pixels = kMaxPixels;
  int steps = kMaxSteps;
  int frames = kMaxFrames;
  int count = kMaxCount;
  int queue = 4096;  // Images.
  int streams = 8192;
  bool has_several_keys = false;  // See FairShare.
};

// What the workers run, and where.
struct ClusterOptions {
  // Empty if the workers join from elsewhere, and then must have `model_fingerprint`.
  std::filesystem::path worker_program;
  std::string model_fingerprint;

  ModelFiles files;
  std::string embedding_dir;  // Which only the server reads. May be empty.
  DeviceKind device = DeviceKind::kCpu;
  std::vector<int> device_indices;  // One for each rank.
  Precision precision;
  bool model_chooses_dtype = false;  // One that prefers bf16 then gets that.
  TextEncoders text_encoders = TextEncoders::kAuto;
  int prompt_cache_megabytes = 128;  // For each worker.
  Kernels kernels = Kernels::kFused;
  bool cuda_graphs = true;
  std::vector<Extent> warmup_sizes;
  int threads = 1;               // For each worker; 0 leaves it to the worker.
  int64_t max_memory_bytes = 0;  // For each worker; 0 for all there is.
  // For each worker, with several models. 0 for half of its device, and of its share of the host.
  int64_t weight_memory_bytes = 0;
  int64_t model_cache_bytes = 0;
  Layout layout;
  bool measures_steps = true;        // Otherwise teams are chosen by the planner's times alone.
  std::filesystem::path trace_file;  // Empty for none.
  int max_batch = 4;
  ServingLimits limits;
  Timeouts timeouts;
  bool json_logs = false;
  bool log_prompts = false;

  bool spawns_workers() const { return !worker_program.empty(); }
};

}  // namespace tessera::server
