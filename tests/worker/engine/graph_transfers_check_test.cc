#include "worker/engine/graph_transfers_check.h"

#include <gmock/gmock.h>

#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/engine/test_device.h"

namespace tessera::testing {
namespace {

// Sends zeros in one of its exchanges.
class LossyLink final : public comm::Communicator {
 public:
  LossyLink(std::unique_ptr<Communicator> inner, int lost_exchange)
      : Communicator(inner->rank(), inner->size()),
        inner_(std::move(inner)),
        until_loss_(lost_exchange) {}

 protected:
  std::function<void()> Start(const comm::Transfers& sends,
                              const comm::Transfers& receives) override {
    comm::Transfers sent = sends;
    if (until_loss_-- == 0) {
      for (comm::Transfer& send : sent) send.tensor = at::zeros_like(send.tensor);
    }
    const auto pending = std::make_shared<comm::Pending>(inner_->Exchange(sent, receives));
    return [pending] { pending->Wait(); };
  }

 private:
  std::unique_ptr<Communicator> inner_;
  int until_loss_;
};

TEST(CheckGraphTransfers, PassesWhereReplaysAreRight) {
  const comm::Connector connect = comm::InProcessConnector();
  RunOnThreads(3, [&](int rank) {
    TestDevice device;
    const auto ranks = connect("test", rank, 3);
    const auto background = connect("background", rank, 3);
    engine::PrepareGraphTransfers(device, {*ranks, background.get()});
    engine::CheckGraphTransfers(device, {*ranks, background.get()});
    EXPECT_EQ(device.recordings, 1);
    EXPECT_TRUE(ranks->TakeTraffic().empty() && background->TakeTraffic().empty());
  });
}

// A pass has three exchanges. The passes are the warm-up, and then replays and direct ones in turn.
TEST(CheckGraphTransfers, NamesTheTransferThatAReplayGetsWrong) {
  for (const auto& fault : {std::pair(3, "an exchange"), std::pair(4, "an all-gather"),
                            std::pair(11, "an all-reduce")}) {
    const comm::Connector connect = comm::InProcessConnector();
    RunOnThreads(2, [&](int rank) {
      TestDevice device;
      LossyLink ranks(connect("test", rank, 2), fault.first);
      EXPECT_THAT([&] { engine::CheckGraphTransfers(device, {.ranks = ranks, .sums = true}); },
                  ::testing::ThrowsMessage<std::runtime_error>(::testing::HasSubstr(fault.second)));
    });
  }
}

TEST(CheckGraphTransfers, CoversTheBackgroundsCommunicator) {
  const comm::Connector connect = comm::InProcessConnector();
  RunOnThreads(2, [&](int rank) {
    TestDevice device;
    const auto ranks = connect("test", rank, 2);
    LossyLink background(connect("background", rank, 2), /*lost_exchange=*/1);
    EXPECT_THROW(engine::CheckGraphTransfers(device, {*ranks, &background}), std::runtime_error);
  });
}

}  // namespace
}  // namespace tessera::testing
