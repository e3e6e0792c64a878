#pragma once

#include <future>
#include <memory>
#include <string>
#include <utility>

#include <c10/core/InferenceMode.h>

#include "common/base/serial_executor.h"
#include "worker/comm/communicator.h"

namespace tessera::testing {

// Starts a rank's exchanges as NCCL_LAUNCH_ORDER_IMPLICIT does: in the order in which they were
// issued, and each only when the one before it on its communicator has ended.
class OrderedCommunicator final : public comm::Communicator {
 public:
  OrderedCommunicator(std::unique_ptr<Communicator> inner, std::shared_ptr<SerialExecutor> launcher,
                      std::function<void()> before_start)
      : Communicator(inner->rank(), inner->size()),
        inner_(std::move(inner)),
        launcher_(std::move(launcher)),
        before_start_(std::move(before_start)) {}

 protected:
  std::function<void()> Start(const comm::Transfers& sends,
                              const comm::Transfers& receives) override {
    const auto started = std::make_shared<std::promise<std::shared_future<void>>>();
    const auto start = started->get_future().share();
    launcher_->Post([this, sends, receives, started] {
      const c10::InferenceMode as_in_a_worker;
      if (latest_.valid()) latest_.get();
      before_start_();
      latest_ = std::async(std::launch::deferred, &comm::Pending::Wait,
                           std::make_shared<comm::Pending>(inner_->Exchange(sends, receives)));
      started->set_value(latest_);
    });
    return [start] { start.get().get(); };
  }

 private:
  std::unique_ptr<Communicator> inner_;
  std::shared_ptr<SerialExecutor> launcher_;
  std::function<void()> before_start_;
  std::shared_future<void> latest_;
};

// For one rank. `before_start` is given the communicator's name, and may hold the exchange up.
inline comm::Connector InLaunchOrder(
    const comm::Connector& connect,
    const std::function<void(const std::string&)>& before_start = [](const std::string&) {}) {
  return [=, launcher = std::make_shared<SerialExecutor>()](const std::string& name, int rank,
                                                            int size) {
    return std::make_unique<OrderedCommunicator>(connect(name, rank, size), launcher,
                                                 std::bind_front(before_start, name));
  };
}

}  // namespace tessera::testing
