// LoRAs that are merged into a layer's spare weight.
#include "worker/nn/adapter.h"

#include <c10/core/InferenceMode.h>

#include "tests/support/tensors.h"
#include "worker/nn/layer_factory.h"

namespace tessera::testing {
namespace {

class MergedAdapter : public ::testing::Test {
 protected:
  MergedAdapter() {
    one.Add({{"layer", {at::randn({2, 8}), at::randn({6, 2})}}}, 0.7);
    two.Add({{"layer", {at::randn({3, 8}), at::randn({6, 3})}}}, 1);
  }

  at::Tensor Through(const nn::Linear& layer, const nn::Adapter* adapter) const {
    nn::Step step = {.adapter = adapter};
    return layer.Forward(x, step);
  }

  c10::InferenceMode as_in_a_worker;
  const at::Tensor x = at::randn({1, 5, 8});
  const nn::Weights weights = nn::Weights(weights::Checkpoint::Random(), at::kFloat).Scope("layer");
  const std::unique_ptr<nn::Linear> beside = nn::LayerFactory().MakeLinear(weights, {8, 6});
  const std::unique_ptr<nn::Linear> merging =
      nn::LayerFactory().MakeLinear(weights.WithSpareCopies(), {8, 6});
  nn::Adapter one;
  nn::Adapter two;
};

TEST_F(MergedAdapter, TakesTurnsWithoutDriftOrTrace) {
  const at::Tensor first = Through(*merging, &one);
  EXPECT_TRUE(IsClose(first, Through(*beside, &one)));
  EXPECT_TRUE(IsClose(Through(*merging, &two), Through(*beside, &two)));
  EXPECT_TRUE(at::equal(Through(*merging, nullptr), Through(*beside, nullptr)));
  EXPECT_TRUE(at::equal(Through(*merging, &one), first));
}

// A graph's replay reads the spare and runs none of the layer's code.
TEST_F(MergedAdapter, ReclaimsTheSpareWhereItLies) {
  const auto spare =
      std::make_shared<nn::SpareWeight>(nn::SpareWeight{at::randn({6, 8}), at::empty({6, 8})});
  const at::Tensor in_graph = spare->merged.view({6, 8});
  const std::vector sites = {weights.site()};
  const weights::LoraFactors& factors = one.FactorsOf(sites, 6, x.options());
  one.MergeInto(spare, factors);
  two.MergeInto(spare, two.FactorsOf(sites, 6, x.options()));
  const at::Tensor expected = spare->base + factors.up.mm(factors.down);
  EXPECT_FALSE(IsClose(in_graph, expected));
  one.Reclaim();
  EXPECT_TRUE(IsClose(in_graph, expected));
}

}  // namespace
}  // namespace tessera::testing
