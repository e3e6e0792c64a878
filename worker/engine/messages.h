// What an engine is told and what it reports, in the types that it works with.
// proto/tessera/worker/v1/worker.proto says what the fields mean.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "common/base/choices.h"
#include "common/job/job_spec.h"
#include "common/model_files/model_files.h"
#include "common/topology/layout.h"
#include "worker/comm/rendezvous.h"
#include "worker/tasks/lora_hold.h"

namespace tessera::engine {

using JobId = uint64_t;
using ModelId = int;

struct Setup {
  int rank = 0;
  ModelFiles files;
  DeviceKind device = DeviceKind::kCpu;
  int device_index = 0;
  Dtype dtype = Dtype::kFp32;
  bool model_chooses_dtype = false;
  Quantize quantize = Quantize::kNone;
  TextEncoders text_encoders = TextEncoders::kAuto;
  int64_t prompt_cache_bytes = 0;
  Kernels kernels = Kernels::kFused;
  std::set<std::string> left_out;  // Fused forms, by name.
  bool cuda_graphs = true;
  int threads = 1;
  Layout layout;
  comm::Rendezvous rendezvous;
  int64_t max_memory_bytes = 0;
  int64_t weight_memory_bytes = 0;
  std::vector<Extent> warmup_sizes;
  int workers_on_host = 0;  // 0 if all are on this one.

  bool trace = false;
  bool has_no_peers = false;  // The other ranks do not exist, and transfers are left out.
};

struct Admission {
  JobId job = 0;
  std::shared_ptr<const JobSpec> spec;
  int index = 0;  // Among the request's jobs.
  std::vector<int64_t> given_tokens;
  tasks::LoraHold lora_hold;
};

struct Move {
  Admission admission;  // Its spec is null on a rank outside the plan's team.
  int from_team = 0;
};

struct Plan {
  uint64_t sequence = 0;
  std::vector<JobId> removals;
  std::vector<Admission> admissions;
  std::vector<std::vector<JobId>> micro_batches;
  int team = 0;
  ModelId model = 0;
  std::vector<Move> moves;

  bool only_removes() const { return moves.empty() && admissions.empty() && micro_batches.empty(); }
};

struct Memory {
  int64_t allocated_bytes = 0;
  int64_t reserved_bytes = 0;
  int64_t peak_bytes = 0;
};

struct Traffic {
  std::string mode;
  std::string collective;
  std::string layer;
  int64_t calls = 0;
  int64_t bytes = 0;
};

struct Usage {
  Memory memory;
  int64_t weight_bytes = 0;
  std::vector<Traffic> traffic;
  std::vector<ModelId> resident_models;
};

struct JobProgress {
  JobId job = 0;
  int completed_steps = 0;
  int total_steps = 0;
  std::vector<std::string> warnings;
};

struct Span {
  std::string name;
  double start_seconds = 0;
  double seconds = 0;
};

struct PlanDone {
  uint64_t sequence = 0;
  double step_seconds = 0;
  double text_encode_seconds = 0;
  std::vector<JobProgress> progress;
  std::vector<int> batch_sizes;
  std::map<JobId, std::string> refusals;
  std::vector<JobId> aborted;
  std::vector<tasks::LoraHold> lora_holds;
  double busy_seconds = 0;
  double memory_share = 0;
  double held_memory_share = 0;
  std::vector<Span> spans;
  Usage usage;
  double swap_seconds = 0;
};

struct EncodedImage {
  JobId job = 0;
  std::string file;
  std::string error;
  double decode_seconds = 0;
  double image_encode_seconds = 0;
  int preview_steps = 0;
  int frame = 0;
};

}  // namespace tessera::engine
