#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "worker/comm/c10d.h"
#include "worker/comm/transports.h"

namespace tessera::comm {

Connector GlooConnector(const Rendezvous& rendezvous) {
  return [rendezvous](const std::string& name, int rank, int size) {
    const auto options = c10d::ProcessGroupGloo::Options::create();
    options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname(rendezvous.own_address)};
    options->timeout = rendezvous.transfer_timeout;
    return WrapBackend(c10::make_intrusive<c10d::ProcessGroupGloo>(
        OpenStore(*rendezvous.board, name), rank, size, options));
  };
}

}  // namespace tessera::comm
