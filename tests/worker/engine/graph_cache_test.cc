#include "worker/engine/graph_cache.h"

#include <cmath>

#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/engine/test_device.h"

namespace tessera::testing {
namespace {

using engine::GraphCache;
using nn::Tensors;

struct FixedState final : parallel::GraphState {
  int64_t bytes() const override { return 100'000; }
};

// A cache whose graphs have a pool of 1,000 bytes, and an input and an output of 4.
struct GraphRig {
  explicit GraphRig(int64_t budget) : cache(device, [budget] { return budget; }) {
    device.scratch_bytes = 1000;
    device.FinishLoading();
  }

  // Returns whether it recorded.
  bool Run(parallel::Row& row, int64_t height, int64_t variant = 0) {
    parallel::Row* const only = &row;
    const int before = device.recordings;
    const at::Tensor x = at::rand({1});
    const Tensors y = cache.Run({{{&only, 1}, {height, 1}}, {variant}, state, peers}, {x},
                                [](const Tensors& given) { return Tensors{given[0] * 2}; });
    EXPECT_TRUE(y[0].equal(x * 2));
    return device.recordings > before;
  }

  // One plan for each height, of a job that then ends. Has an R for each that recorded.
  std::string RunPlans(const std::vector<int64_t>& heights) {
    std::string recorded;
    for (const int64_t height : heights) {
      {
        parallel::Row row;
        recorded += Run(row, height) ? 'R' : '-';
      }
      cache.EndPlan();
    }
    return recorded;
  }

  int64_t HeldBytes() { return std::llround(device.TakeMemoryShares().held * TestDevice::kBytes); }

  TestDevice device;
  GraphCache cache;
  std::shared_ptr<const parallel::GraphState> state;
  comm::Communicator* peers = nullptr;
};

TEST(GraphCache, ResultsAreTheCallersOwn) {
  GraphRig rig(/*budget=*/0);
  parallel::Row row;
  parallel::Row* const only = &row;
  // Like a graph, it writes to the same memory every time.
  const at::Tensor fixed = at::empty({1});
  const auto twice = [&](const Tensors& x) { return Tensors{fixed.copy_(x[0] * 2)}; };
  Tensors results;
  for (int i = 0; i < 3; ++i)
    results.push_back(rig.cache.Run({{{&only, 1}}}, {at::full({1}, i, at::kFloat)}, twice)[0]);
  EXPECT_TRUE(IsClose(at::cat(results), at::arange(3) * 2, 0));
  EXPECT_EQ(rig.device.recordings, 1);
}

TEST(GraphCache, EvictsTheLeastRecentlyUsedBeyondItsBytes) {
  GraphRig rig(/*budget=*/int64_t{3} * 1008);
  EXPECT_EQ(rig.RunPlans({1, 2, 3, 1, 4, 3, 1, 2}), "RRR-R--R");
  EXPECT_EQ(rig.HeldBytes(), 3 * 1008);
}

TEST(GraphCache, GraphsOfOneShapeShareAPool) {
  GraphRig rig(/*budget=*/0);
  parallel::Row row;
  EXPECT_TRUE(rig.Run(row, 1, /*variant=*/0) && rig.Run(row, 1, /*variant=*/1));
  EXPECT_EQ(rig.HeldBytes(), 1016);
}

TEST(GraphCache, KeepsThisPlansGraphsAndThePreviousOnesWhateverTheBudget) {
  EXPECT_EQ(GraphRig(/*budget=*/0).RunPlans({1, 2, 1, 2, 3, 1}), "RR--RR");
}

TEST(GraphCache, KeepsTheGraphsOfARowThatAwaitsItsTurn) {
  GraphRig rig(/*budget=*/0);
  parallel::Row row;
  EXPECT_TRUE(rig.Run(row, 9, /*variant=*/0) && rig.Run(row, 9, /*variant=*/1));
  rig.RunPlans({1, 2, 3, 4});
  EXPECT_FALSE(rig.Run(row, 9, 0) || rig.Run(row, 9, 1));
}

TEST(GraphCache, ARowKeepsNoGraphOfAnotherTextLength) {
  GraphRig rig(/*budget=*/0);
  parallel::Row staying = {.conditioning = {{kTextConditioning, {{32, 1}}}}};
  parallel::Row leaving = {.conditioning = {{kTextConditioning, {{64, 1}}}}};
  EXPECT_TRUE(rig.Run(staying, 9) && rig.Run(leaving, 9));
  leaving.graph_lease = nullptr;
  rig.RunPlans({1, 2, 3});
  EXPECT_FALSE(rig.Run(staying, 9));
  EXPECT_TRUE(rig.Run(leaving, 9));
}

TEST(GraphCache, GivesUpAllButALiveRowsGraphsForADecoding) {
  GraphRig rig(/*budget=*/50'000);
  parallel::Row row;
  rig.Run(row, 9);
  rig.RunPlans({1, 2});
  rig.cache.DropIdle();
  EXPECT_EQ(rig.HeldBytes(), 1008);
  EXPECT_FALSE(rig.Run(row, 9));
}

TEST(GraphCache, CountsStateOnceNoRowHasIt) {
  GraphRig rig(/*budget=*/50'000);
  rig.RunPlans({1, 2, 3});
  rig.state = std::make_shared<FixedState>();
  const std::weak_ptr<const parallel::GraphState> state = rig.state;
  {
    parallel::Row row;
    rig.Run(row, 9);
    rig.state = nullptr;
    EXPECT_EQ(rig.RunPlans({3, 2, 1, 3, 2, 1}), "------");
    EXPECT_FALSE(state.expired());
  }
  rig.cache.EndPlan();
  EXPECT_TRUE(state.expired());
}

TEST(GraphCache, DropsAnAdaptersGraphsWithIt) {
  GraphRig rig(/*budget=*/50'000);
  parallel::Row row = {.adapter = nn::Adapter::Create({}, {})};
  EXPECT_TRUE(rig.Run(row, 1));
  EXPECT_FALSE(rig.Run(row, 1));
  rig.cache.EndPlan();
  EXPECT_EQ(rig.HeldBytes(), 1008);
  row = {};
  rig.cache.EndPlan();
  EXPECT_EQ(rig.HeldBytes(), 0);
}

TEST(GraphCache, KeepsAGraphWhileAnyScaleOfItsLorasIsHeld) {
  GraphRig rig(/*budget=*/50'000);
  parallel::Row row = {.adapter =
                           nn::Adapter::Create({std::make_shared<weights::LoraLayers>()}, {1})};
  EXPECT_TRUE(rig.Run(row, 1));
  row = {.adapter = row.adapter->WithScales({0.5})};
  rig.cache.EndPlan();
  EXPECT_FALSE(rig.Run(row, 1));
}

TEST(GraphCache, PeersEvictAlikeThoughTheirSizesAndBudgetsDiffer) {
  const comm::Connector connect = comm::InProcessConnector();
  RunOnThreads(2, [&](int rank) {
    const auto peers = connect("test", rank, 2);
    GraphRig rig(/*budget=*/rank == 0 ? 50'000 : 3 * 1008);
    if (rank == 1) rig.device.scratch_bytes = 10;
    rig.peers = peers.get();
    EXPECT_EQ(rig.RunPlans({1, 2, 3, 1, 4, 3, 1, 2}), "RRR-R--R");
  });
}

TEST(GraphCache, ChargesAPlanForThePoolsThatItUses) {
  GraphRig rig(/*budget=*/50'000);
  for (const int64_t height : {1, 2, 1}) {
    rig.RunPlans({height});
    // The test device does not see the graphs' tensors, which the account takes off.
    EXPECT_NEAR(rig.device.TakeMemoryShares().plan * TestDevice::kBytes, 1000, 8.5);
  }
}

TEST(GraphCache, CudaGraphReplaysWithNewInputsAndFreesItsPool) {
  if (!at::hasCUDA()) GTEST_SKIP() << "there is no GPU";
  const auto device = engine::OpenCuda(0, Dtype::kFp32);
  device->FinishLoading();
  GraphCache cache(*device, [] { return 0; });
  int calls = 0;
  const auto square = [&](const Tensors& x) {
    ++calls;
    return Tensors{x[0].matmul(x[0])};
  };
  parallel::Row row;
  parallel::Row* const only = &row;
  for (const int64_t size : {8, 16, 8, 16, 32, 16, 8}) {
    const at::Tensor x = at::randn({size, size});
    EXPECT_TRUE(IsClose(cache.Run({{{&only, 1}, {size, size}}}, {x.to(device->id())}, square)[0],
                        x.matmul(x)));
    cache.EndPlan();
  }
  EXPECT_EQ(calls, 8);  // A warm-up and a capture for each size, and again for the evicted 8.
  EXPECT_GT(device->TakeMemoryShares().held * static_cast<double>(device->free_bytes()), 1 << 20);
  row = {};
  cache.EndPlan();
  cache.EndPlan();
  EXPECT_EQ(device->TakeMemoryShares().held, 0);
}

}  // namespace
}  // namespace tessera::testing
