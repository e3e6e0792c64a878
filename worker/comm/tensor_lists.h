// Tensors whose number, shapes and dtypes only their sender knows.
#pragma once

#include <vector>

#include "worker/comm/communicator.h"

namespace tessera::comm {

// Each tensor is on `device`, which is the communicator's, or on the CPU, or undefined.
void SendTensors(Communicator& ranks, const std::vector<int>& receivers,
                 const std::vector<at::Tensor>& tensors, at::Device device, const char* layer);

// Those that were on the sender's CPU are on this one's. The host waits for the device.
std::vector<at::Tensor> ReceiveTensors(Communicator& ranks, int sender, at::Device device);

}  // namespace tessera::comm
