#pragma once

#include "worker/comm/communicator.h"
#include "worker/engine/device.h"

namespace tessera::engine {

// Records the kinds of transfer that patch and tensor steps make, replays them with fresh values,
// and throws if that gives anything else than making them directly. All ranks of the communicator
// call it together. The device can record.
void CheckGraphTransfers(Device& device, comm::Communicator& ranks);

}  // namespace tessera::engine
