#include <cuda_runtime_api.h>

#include <array>
#include <utility>

#include <c10/cuda/CUDAException.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "worker/comm/c10d.h"
#include "worker/comm/nccl_network.h"
#include "worker/comm/nccl_peers.h"
#include "worker/comm/transports.h"

namespace tessera::comm {

Connector NcclConnector(const Rendezvous& rendezvous, at::Device device) {
  AllowLockedMemory();
  std::array<char, 32> bus_id = {};
  C10_CUDA_CHECK(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), device.index()));
  Transport transport = NcclTransport(NcclPeer::OfThisProcess(bus_id.data()));
  transport.device = device;
  transport.open = [rendezvous](const std::string& name, int rank, int size) {
    // Transfers must not queue behind the compute that they are meant to overlap.
    const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
    options->group_name = name;
    options->timeout = rendezvous.transfer_timeout;
    return WrapBackend(c10::make_intrusive<c10d::ProcessGroupNCCL>(
        OpenStore(*rendezvous.store, name), rank, size, options));
  };
  // NCCL makes each link at its first use, blocking until the other rank does too. Later exchanges
  // involve only some ranks, or must not block, and so rely on the trial's having used them all.
  return TriedConnector(rendezvous, std::move(transport));
}

}  // namespace tessera::comm
