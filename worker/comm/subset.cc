#include "worker/comm/subset.h"

#include <algorithm>
#include <utility>

namespace tessera::comm {
namespace {

class SubsetCommunicator final : public Communicator {
 public:
  SubsetCommunicator(Communicator& whole, std::vector<int> members)
      : Communicator(static_cast<int>(std::ranges::find(members, whole.rank()) - members.begin()),
                     static_cast<int>(members.size())),
        whole_(whole),
        members_(std::move(members)) {}

  bool prefers_few_transfers() const override { return whole_.prefers_few_transfers(); }

 protected:
  std::function<void()> Start(const Transfers& sends, const Transfers& receives) override {
    return
        [pending = std::make_shared<Pending>(whole_.Exchange(InWhole(sends), InWhole(receives)))] {
          pending->Wait();
        };
  }

 private:
  Transfers InWhole(Transfers transfers) const {
    for (Transfer& transfer : transfers) transfer.peer = members_[transfer.peer];
    return transfers;
  }

  Communicator& whole_;
  std::vector<int> members_;
};

}  // namespace

std::unique_ptr<Communicator> SubsetOf(Communicator& whole, std::vector<int> members) {
  return std::make_unique<SubsetCommunicator>(whole, std::move(members));
}

}  // namespace tessera::comm
