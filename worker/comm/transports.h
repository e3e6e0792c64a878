// The ways to connect ranks. Those between processes meet in `rendezvous_file`, which belongs in a
// private folder and serves one start of one group, and they listen on loopback only.
#pragma once

#include <filesystem>

#include "worker/comm/communicator.h"

namespace tessera::comm {

// For CPU tensors.
Connector GlooConnector(const std::filesystem::path& rendezvous_file);

// For tensors on `device`. In the library tessera_comm_nccl.
Connector NcclConnector(const std::filesystem::path& rendezvous_file, at::Device device);

// For ranks that are threads of one process and share the returned connector, as in tests.
Connector InProcessConnector();

// For timing one rank by itself: nothing is sent, and what is received is zeros.
Connector SolitaryConnector();

}  // namespace tessera::comm
