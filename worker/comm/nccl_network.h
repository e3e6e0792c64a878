// How NCCL reaches other hosts. It falls back from RDMA to TCP in silence, and has no call that
// tells which it chose.
#pragma once

#include <filesystem>
#include <string>

#include "common/launch/nccl_environment.h"

namespace tessera::comm {

struct NcclNetwork {
  std::string description;      // "RDMA (mlx5_0)", or "TCP" and why.
  bool wastes_adapter = false;  // The host has one for RDMA, which nobody chose to do without.
  std::string advice;           // For when transfers between hosts fail.

  // From what the process holds open, so only once it has made a communicator.
  static NcclNetwork OfThisProcess(const std::filesystem::path& root = "/",
                                   const Environment& settings = NcclSettings());
};

// RDMA pins its buffers. Shells and Slurm often allow less of that than they could.
void AllowLockedMemory();

}  // namespace tessera::comm
