#include "worker/comm/transports.h"

namespace tessera::comm {
namespace {

class SolitaryCommunicator final : public Communicator {
 public:
  using Communicator::Communicator;

 protected:
  std::function<void()> Start(const Transfers& /*sends*/, const Transfers& receives) override {
    // Whatever the memory held might be NaN, on which a GPU draws less power and so runs faster.
    for (const Transfer& receive : receives) receive.tensor.zero_();
    return [] {};
  }

  void Sum(const at::Tensor& /*tensor*/) override {}
};

}  // namespace

Connector SolitaryConnector() {
  return [](const std::string& /*name*/, int rank, int size) {
    return std::make_unique<SolitaryCommunicator>(rank, size);
  };
}

}  // namespace tessera::comm
