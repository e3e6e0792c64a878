#include "worker/comm/first_transfers.h"

#include <atomic>
#include <future>
#include <mutex>
#include <thread>

#include <gmock/gmock.h>

#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "worker/comm/transports.h"

namespace tessera::testing {
namespace {

// A transport whose all-reduce is `sum`.
class WithOwnSum final : public comm::Communicator {
 public:
  WithOwnSum(std::unique_ptr<Communicator> inner, std::function<void(const at::Tensor&)> sum)
      : Communicator(inner->rank(), inner->size()),
        inner_(std::move(inner)),
        sum_(std::move(sum)) {}

 protected:
  std::function<void()> Start(const comm::Transfers& sends,
                              const comm::Transfers& receives) override {
    const auto pending = std::make_shared<comm::Pending>(inner_->Exchange(sends, receives));
    return [pending] { pending->Wait(); };
  }
  void Sum(const at::Tensor& tensor) override { sum_(tensor); }

 private:
  std::unique_ptr<Communicator> inner_;
  std::function<void(const at::Tensor&)> sum_;
};

// Two ranks on threads. Whatever hangs in them does so until one has given up.
class FirstTransfers : public ::testing::Test {
 protected:
  std::unique_ptr<comm::Communicator> Join(int rank, const comm::Connector& open) {
    return comm::TriedConnector(rendezvous, {.open = open,
                                             .introduction = std::to_string(rank),
                                             .advice = [](const comm::Introductions& all) {
                                               return "Ask " + all.at(0) + " and " + all.at(1);
                                             }})("test", rank, 2);
  }
  comm::Connector Summing(const std::function<void(const at::Tensor&)>& sum) const {
    return [this, sum](const std::string& name, int rank, int size) {
      return std::make_unique<WithOwnSum>(in_process(name, rank, size), sum);
    };
  }
  // Nothing if no rank gives up within `patience`.
  std::string AwaitReason(std::chrono::seconds patience = std::chrono::minutes(1)) const {
    const std::shared_future<std::string> reason = reason_;
    return reason.wait_for(patience) == std::future_status::ready ? reason.get() : "";
  }

  comm::Connector in_process = comm::InProcessConnector();
  Store store{
      [this](const std::string& key, const std::string& value) { store.Deliver(key, value); }};
  comm::Rendezvous rendezvous = {.store = &store,
                                 .first_transfer_timeout = std::chrono::seconds(1),
                                 .give_up = [this](const std::string& reason) {
                                   std::call_once(first_, [&] { given_up_.set_value(reason); });
                                 }};

 private:
  std::once_flag first_;
  std::promise<std::string> given_up_;
  std::shared_future<std::string> reason_ = given_up_.get_future();
};

TEST_F(FirstTransfers, APeerThatNeverAnswersIsGivenUpWithAdvice) {
  RunOnThreads(2, [&](int own) {
    Join(own, [&](const std::string& name, int rank, int size) {
      if (rank == 1) AwaitReason();
      return in_process(name, rank, size);
    });
  });
  EXPECT_EQ(AwaitReason(),
            "the first transfer between 2 ranks (test) did not end within 1s. Ask 0 and 1");
}

TEST_F(FirstTransfers, APeerThatIsStillLoadingIsWaitedFor) {
  RunOnThreads(2, [&](int rank) {
    const auto load = [&] { std::this_thread::sleep_for(std::chrono::milliseconds(1200 * rank)); };
    load();
    const auto ranks = Join(rank, in_process);
    load();
    ranks->ConnectSums();
    EXPECT_TRUE(ranks->TakeTraffic().empty());
  });
  EXPECT_EQ(AwaitReason(std::chrono::seconds(0)), "");
}

TEST_F(FirstTransfers, AnAllReduceIsTriedOnceAndOnlyWhereItIsNeeded) {
  std::atomic<int> sums = 0;
  const comm::Connector hanging = Summing([&](const at::Tensor& tensor) {
    ++sums;
    AwaitReason();
    tensor.mul_(2);
  });
  RunOnThreads(2, [&](int rank) {
    const auto ranks = Join(rank, hanging);
    ranks->ConnectSums();
    ranks->ConnectSums();
  });
  EXPECT_EQ(sums, 2);
  EXPECT_THAT(AwaitReason(), ::testing::HasSubstr("all-reduce between 2 ranks (test) did not end"));
}

TEST_F(FirstTransfers, WrongValuesAreAFailure) {
  rendezvous.first_transfer_timeout = std::chrono::minutes(1);
  RunOnThreads(2, [&](int rank) {
    const auto ranks = Join(rank, Summing([](const at::Tensor& /*tensor*/) {}));
    EXPECT_THROW(ranks->ConnectSums(), std::runtime_error);
  });
  EXPECT_THAT(AwaitReason(), ::testing::EndsWith("failed: wrong values arrived. Ask 0 and 1"));
}

TEST_F(FirstTransfers, AnObstacleIsThrownBeforeTheTransportIsOpened) {
  const comm::Connector connect = comm::TriedConnector(
      rendezvous, {.obstacle = [](const comm::Introductions& /*all*/) { return "a fence"; }});
  EXPECT_THAT([&] { connect("test", 0, 1); },
              ::testing::ThrowsMessage<std::runtime_error>(::testing::StrEq("a fence")));
}

}  // namespace
}  // namespace tessera::testing
