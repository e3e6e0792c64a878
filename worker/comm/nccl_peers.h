// What NCCL's ranks tell each other before they connect, and what follows from it. No CUDA here.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "common/launch/nccl_environment.h"
#include "worker/comm/first_transfers.h"

namespace tessera::comm {

struct NcclPeer {
  std::string host;
  std::string host_id;  // What NCCL tells hosts apart by.
  std::string gpu;      // Its address on the PCI bus.
  // NCCL tries peer-to-peer only between ranks that have one /dev/shm.
  std::string shared_memory;
  bool tries_peer_to_peer = true;
  // The GPUs' device files that the process may open, whatever CUDA_VISIBLE_DEVICES shows it.
  std::set<std::string> device_files;

  static NcclPeer OfThisProcess(const std::string& gpu, const std::filesystem::path& root = "/",
                                const Environment& settings = NcclSettings());
};

// All but `open` and `device`.
Transport NcclTransport(const NcclPeer& own);

}  // namespace tessera::comm
