#include "worker/engine/graph_cache.h"

#include "tests/support/tensors.h"

namespace tessera::testing {
namespace {

using engine::GraphCache;
using nn::Tensors;

TEST(GraphCache, RecordsOnceForEachKeyAndForgetsTheLeastRecentlyUsed) {
  int recordings = 0;
  GraphCache cache(
      [&](const std::function<void()>& rehearsal, const std::function<void()>& work) {
        rehearsal();
        ++recordings;
        return work;
      },
      /*capacity=*/2);
  // Like a graph, it writes to the same memory every time.
  const at::Tensor fixed = at::empty({1});
  const auto twice = [&](const Tensors& x) { return Tensors{fixed.copy_(x[0] * 2)}; };

  Tensors results;
  std::vector<int> recordings_so_far;
  for (const int64_t key : {1, 2, 1, 3, 1, 2}) {
    results.push_back(cache.Run({key}, {at::full({1}, std::ssize(results), at::kFloat)}, twice)[0]);
    recordings_so_far.push_back(recordings);
  }
  EXPECT_TRUE(IsClose(at::cat(results), at::arange(6) * 2, 0));
  EXPECT_EQ(recordings_so_far, std::vector({1, 2, 2, 3, 3, 4}));
}

TEST(GraphCache, CudaGraphReplaysWithNewInputs) {
  if (!at::hasCUDA()) GTEST_SKIP() << "there is no GPU";
  const auto device = engine::OpenCuda(0, Dtype::kFp32);
  GraphCache cache(device->recorder(), /*capacity=*/2);
  int calls = 0;
  const auto square = [&](const Tensors& x) {
    ++calls;
    return Tensors{x[0].matmul(x[0])};
  };
  for (const int64_t size : {8, 16, 8, 16, 32, 16, 8}) {
    const at::Tensor x = at::randn({size, size});
    EXPECT_TRUE(IsClose(cache.Run({size}, {x.to(device->id())}, square)[0], x.matmul(x)));
  }
  EXPECT_EQ(calls, 8);  // A rehearsal and a capture for each size, and again for the evicted 8.
}

}  // namespace
}  // namespace tessera::testing
