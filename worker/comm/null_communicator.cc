#include <numeric>
#include <vector>

#include "worker/comm/transports.h"

namespace tessera::comm {
namespace {

// A GPU needs one launch for a list only if it has one dtype, and takes so many elements at a time.
// So all are seen as the widest integer that fits them.
void ZeroTogether(const Transfers& transfers) {
  if (transfers.empty() || transfers[0].tensor.is_meta()) return;
  int64_t width = sizeof(int64_t);
  for (const Transfer& transfer : transfers) {
    const at::Tensor& tensor = transfer.tensor;
    width =
        std::gcd(width, std::gcd(tensor.storage_offset(), tensor.numel()) * tensor.element_size());
  }
  const at::ScalarType word = width == 8   ? at::kLong
                              : width == 4 ? at::kInt
                              : width == 2 ? at::kShort
                                           : at::kByte;
  std::vector<at::Tensor> words;
  words.reserve(transfers.size());
  for (const Transfer& transfer : transfers) words.push_back(transfer.tensor.view(-1).view(word));
  at::_foreach_zero_(words);
}

class NullCommunicator final : public Communicator {
 public:
  using Communicator::Communicator;

 protected:
  std::function<void()> Start(const Transfers& /*sends*/, const Transfers& receives) override {
    // Whatever the memory held might be NaN, on which a GPU draws less power and so runs faster.
    ZeroTogether(receives);
    return [] {};
  }

  void Sum(const at::Tensor& /*tensor*/) override {}
};

}  // namespace

Connector NullConnector() {
  return [](const std::string& /*name*/, int rank, int size) {
    return std::make_unique<NullCommunicator>(rank, size);
  };
}

}  // namespace tessera::comm
