#include "worker/nn/context_cache.h"

#include "tests/support/tensors.h"

namespace tessera::testing {
namespace {

TEST(ContextCache, GivesARangeOnlyWhatItReads) {
  const at::Tensor geometry = at::randn({1, 3});
  std::map<int, at::Tensor> keys;
  for (const int segment : {1, 4, 5, 9}) keys[segment] = at::randn({1, segment, 3}, at::kHalf);
  const nn::ContextCache only = nn::ContextCache({{"geometry", geometry}}, keys).Only({2, 9});

  nn::Tensors copies;
  int64_t values = 0;
  for (const at::Tensor& buffer : only.buffers()) {
    copies.push_back(buffer.clone());
    values += buffer.numel();
  }
  EXPECT_EQ(values, 8 + 16 + 16);
  const nn::ContextCache as_in_a_graph = only.WithBuffers(copies);
  EXPECT_TRUE(as_in_a_graph.OfEmbedder().at("geometry").equal(geometry));
  for (const int read : {4, 5}) EXPECT_TRUE(as_in_a_graph.OfSegment(read).equal(keys[read]));
  for (const int other : {1, 9}) EXPECT_FALSE(as_in_a_graph.OfSegment(other).defined());
}

}  // namespace
}  // namespace tessera::testing
