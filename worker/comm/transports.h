// The ways to connect ranks.
#pragma once

#include "worker/comm/communicator.h"
#include "worker/comm/rendezvous.h"

namespace tessera::comm {

// For CPU tensors.
Connector GlooConnector(const Rendezvous& rendezvous);

// For tensors on `device`. In the library tessera_comm_nccl.
Connector NcclConnector(const Rendezvous& rendezvous, at::Device device);

// For timing or counting one rank by itself: nothing is sent, and what is received is zeros.
Connector NullConnector();

}  // namespace tessera::comm
