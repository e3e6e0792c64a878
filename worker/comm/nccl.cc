#include <vector>

#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "worker/comm/c10d.h"
#include "worker/comm/transports.h"

namespace tessera::comm {

Connector NcclConnector(const Rendezvous& rendezvous, at::Device device) {
  return [rendezvous, device](const std::string& name, int rank, int size) {
    // Transfers must not queue behind the compute that they are meant to overlap.
    const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
    options->group_name = name;
    options->timeout = rendezvous.transfer_timeout;
    std::unique_ptr<Communicator> communicator =
        WrapBackend(c10::make_intrusive<c10d::ProcessGroupNCCL>(OpenStore(*rendezvous.board, name),
                                                                rank, size, options));
    // NCCL sets up the communicator, and each link in it, at first use, blocking until the other
    // ranks do too. Later exchanges involve only some ranks, or must not block, so use them all
    // now.
    communicator->AllGather(at::zeros({1}, device), 0, std::vector<int64_t>(size, 1), "");
    c10::cuda::getCurrentCUDAStream(device.index()).synchronize();
    communicator->TakeTraffic();
    return communicator;
  };
}

}  // namespace tessera::comm
