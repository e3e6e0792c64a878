#pragma once

#include <filesystem>
#include <vector>

#include "common/choices.h"
#include "common/mesh.h"

namespace tessera::server {

// What the workers run, and where.
struct ClusterOptions {
  std::filesystem::path worker_program;
  std::filesystem::path model;
  bool random_weights = false;
  DeviceKind device = DeviceKind::kCpu;
  std::vector<int> device_indices;  // One for each rank.
  Dtype dtype = Dtype::kFp32;
  bool cuda_graphs = true;
  int threads = 1;  // For each worker.
  Mesh mesh;
  PatchMode patch_mode = PatchMode::kCorrectedAsyncGn;
  int warmup_steps = 4;
  int max_batch = 4;
  int max_queue = 4096;
};

}  // namespace tessera::server
