#pragma once

#include "worker/comm/communicator.h"
#include "worker/engine/device.h"

namespace tessera::engine {

struct GraphTransfers {
  comm::Communicator& ranks;
  // Of the same ranks: that whose transfers stay open across the other's, if there is one.
  comm::Communicator* background = nullptr;
  bool sums = false;
};

// Makes each transfer once, since NCCL may take seconds to set up the first of a kind.
void PrepareGraphTransfers(Device& device, const GraphTransfers& transfers);

// Records the kinds of transfer that patch and tensor steps make, replays them with fresh values,
// and throws if that gives anything else than making them directly. All ranks of the communicator
// call it together. The device can record.
void CheckGraphTransfers(Device& device, const GraphTransfers& transfers);

}  // namespace tessera::engine
