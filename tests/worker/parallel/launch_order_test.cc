#include "tests/worker/parallel/launch_order.h"

#include <chrono>

#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/parallel/test_rank.h"

namespace tessera::testing {
namespace {

TEST(LaunchOrder, FourStagesFillBeforeTheFirstOutputIsBack) {
  const comm::Connector connect = comm::InProcessConnector();
  std::promise<void> third_arrived;
  const std::shared_future<void> is_full = third_arrived.get_future();
  RunOnThreads(4, [&](int stage) {
    const auto hold_outputs = [&](const std::string& channel) {
      if (stage != 3 || !channel.starts_with("pipeline.ends")) return;
      EXPECT_EQ(is_full.wait_for(std::chrono::seconds(30)), std::future_status::ready);
    };
    TestRank rank({.mesh = {.pipeline = 4}}, stage, InLaunchOrder(connect, hold_outputs),
                  {0, 1, 0});
    const at::Tensor input = Golden("unet.input").repeat({2, 1, 1, 1});
    const std::vector<parallel::Prediction> pieces = {
        rank.Start(input, {0}), rank.Start(input, {1}), rank.Start(input, {2})};
    if (stage == 1) third_arrived.set_value();
    if (stage != 0) return;
    EXPECT_TRUE(IsClose(at::cat({pieces[2](), pieces[1]()}), Golden("unet.conv_out")));
  });
}

TEST(LaunchOrder, SlicesConnectTheirSumsWhileTheyLoad) {
  const comm::Connector connect = comm::InProcessConnector();
  RunOnThreads(2, [&](int index) {
    std::vector<std::string> connected;
    const TestRank rank({.mesh = {.tensor = 2}}, index,
                        [&](const std::string& name, int own, int size) {
                          auto ranks = connect(name, own, size);
                          ranks->OnConnectSums([&connected, name] { connected.push_back(name); });
                          return ranks;
                        });
    EXPECT_EQ(connected, std::vector<std::string>{"tensor..0.0.0.0.0"});
  });
}

}  // namespace
}  // namespace tessera::testing
