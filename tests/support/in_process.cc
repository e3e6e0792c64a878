#include "tests/support/in_process.h"

#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <tuple>

namespace tessera::comm {
namespace {

// Pairs each send with a receive. As with the real transports, a send is not complete until its
// receive has been started, so that code which would deadlock there deadlocks here.
class Switchboard {
 public:
  using Link = std::tuple<std::string, int, int>;  // Communicator, sender, receiver.

  std::shared_future<void> Post(const Link& link, const at::Tensor& tensor, bool is_send) {
    const std::lock_guard lock(mutex_);
    std::deque<Unmatched>& waiting = waiting_[link];
    if (waiting.empty() || waiting.front().is_send == is_send) {
      waiting.push_back({tensor, is_send});
      return waiting.back().done;
    }
    Unmatched other = std::move(waiting.front());
    waiting.pop_front();
    const at::Tensor& source = is_send ? tensor : other.tensor;
    const at::Tensor& target = is_send ? other.tensor : tensor;
    TORCH_CHECK(source.sizes() == target.sizes() && source.dtype() == target.dtype(), "sent ",
                source.sizes(), " ", source.dtype(), " but expected ", target.sizes(), " ",
                target.dtype());
    target.copy_(source);
    other.matched.set_value();
    return other.done;
  }

 private:
  struct Unmatched {
    at::Tensor tensor;
    bool is_send;
    std::promise<void> matched;
    std::shared_future<void> done = matched.get_future();
  };

  std::mutex mutex_;
  std::map<Link, std::deque<Unmatched>> waiting_;
};

class InProcessCommunicator final : public Communicator {
 public:
  InProcessCommunicator(std::shared_ptr<Switchboard> store, std::string name, int rank, int size)
      : Communicator(rank, size), store_(std::move(store)), name_(std::move(name)) {}

 protected:
  std::function<void()> Start(const Transfers& sends, const Transfers& receives) override {
    std::vector<std::shared_future<void>> transfers;
    for (const auto& [peer, tensor, layer] : sends) {
      transfers.push_back(store_->Post({name_, rank(), peer}, tensor, /*is_send=*/true));
    }
    for (const auto& [peer, tensor, layer] : receives) {
      transfers.push_back(store_->Post({name_, peer, rank()}, tensor, /*is_send=*/false));
    }
    return [transfers] {
      for (const auto& transfer : transfers) transfer.get();
    };
  }

 private:
  std::shared_ptr<Switchboard> store_;
  std::string name_;
};

}  // namespace

Connector InProcessConnector() {
  return [store = std::make_shared<Switchboard>()](const std::string& name, int rank, int size) {
    return std::make_unique<InProcessCommunicator>(store, name, rank, size);
  };
}

}  // namespace tessera::comm
