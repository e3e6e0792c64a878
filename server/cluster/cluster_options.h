#pragma once

#include <filesystem>
#include <vector>

#include "common/choices.h"
#include "common/layout.h"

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
  Layout layout;
  std::filesystem::path trace_file;  // Empty for none.
  int max_batch = 4;
  int max_queue = 4096;
};

}  // namespace tessera::server
