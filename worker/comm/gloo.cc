#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "worker/comm/c10d.h"
#include "worker/comm/transports.h"

namespace tessera::comm {

Connector GlooConnector(const std::filesystem::path& rendezvous_file) {
  return [rendezvous_file](const std::string& name, int rank, int size) {
    const auto options = c10d::ProcessGroupGloo::Options::create();
    options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname("127.0.0.1")};
    return WrapBackend(c10::make_intrusive<c10d::ProcessGroupGloo>(OpenStore(rendezvous_file, name),
                                                                   rank, size, options));
  };
}

}  // namespace tessera::comm
