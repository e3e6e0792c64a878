// LoRAs of each kind that take turns in a layer, with and without a spare weight.
#include "worker/nn/adapter.h"

#include <c10/core/InferenceMode.h>

#include "tests/support/tensors.h"
#include "worker/nn/layer_factory.h"

namespace tessera::testing {
namespace {

class Adapters : public ::testing::Test {
 protected:
  static std::shared_ptr<nn::Adapter> Of(const weights::LoraUpdate& update, double scale) {
    const auto layers = std::make_shared<weights::LoraLayers>();
    (*layers)["layer"] = update;
    return nn::Adapter::Create({layers}, {scale});
  }

  // A LoRA, a LoHa, a LoKr and a DoRA, each with the weight that it gives at a scale.
  std::vector<std::pair<weights::LoraUpdate, at::Tensor>> Kinds(double scale) const {
    const at::Tensor delta = first.up.mm(first.down);
    const auto sums = [](const at::Tensor& terms) { return terms.sum(1, /*keepdim=*/true); };
    const at::Tensor lengths = at::arange(1, 7, at::kFloat).unsqueeze(1);
    const weights::Dora dora = {.rule = weights::Dora::Rule::kScalesDelta,
                                .magnitude = lengths,
                                .weight_squares = sums(base * base),
                                .products = sums(base * delta),
                                .delta_squares = sums(delta * delta)};
    const at::Tensor plain = base + scale * delta;
    return {
        {{.factors = first}, plain},
        {{.factors = first, .hadamard = second}, base + scale * delta * second.up.mm(second.down)},
        {{.factors = {block}, .kronecker = blocks}, base + scale * at::kron(blocks, block)},
        {{.factors = first, .dora = dora}, plain * lengths / sums(plain * plain).sqrt()}};
  }

  at::Tensor Through(const nn::Linear& layer, const nn::Adapter* adapter) const {
    nn::Step step = {.adapter = adapter};
    return layer.Forward(x, step);
  }

  c10::InferenceMode as_in_a_worker;
  const at::Tensor x = at::randn({1, 5, 8});
  const nn::Weights weights = nn::Weights(weights::Checkpoint::Random(), at::kFloat).Scope("layer");
  const at::Tensor base = weights.Get("weight", {6, 8});
  const at::Tensor bias = weights.Get("bias", {6});
  const weights::LoraFactors first = {at::randn({2, 8}), at::randn({6, 2})};
  const weights::LoraFactors second = {at::randn({3, 8}), at::randn({6, 3})};
  const at::Tensor blocks = at::randn({2, 4});
  const at::Tensor block = at::randn({3, 2});
};

TEST_F(Adapters, TakeTurnsWithoutDriftOrTrace) {
  for (const nn::Weights& view : {weights, weights.WithSpareCopies()}) {
    const std::unique_ptr<nn::Linear> layer = nn::LayerFactory().MakeLinear(view, {8, 6});
    const at::Tensor plain = Through(*layer, nullptr);
    const auto other = Of({.factors = second}, 1);
    for (const auto& [update, weight] : Kinds(0.7)) {
      const auto adapter = Of(update, 0.7);
      const at::Tensor adapted = Through(*layer, adapter.get());
      EXPECT_TRUE(IsClose(adapted, at::linear(x, weight, bias)));
      for (const auto& between : {other, adapter->WithScales({2})}) {
        EXPECT_FALSE(IsClose(Through(*layer, between.get()), adapted));
        EXPECT_TRUE(at::equal(Through(*layer, nullptr), plain));
        EXPECT_TRUE(at::equal(Through(*layer, adapter.get()), adapted));
      }
    }
  }
}

TEST_F(Adapters, MergeIntoAFilterInSixteenBits) {
  const at::Tensor taps = at::randn({3, 2, 3, 3}) * 0.1;
  const at::Tensor filter =
      weights.Get("weight", {6, 8, 3, 3}) + 0.7 * at::kron(blocks.view({2, 4, 1, 1}), taps);
  const at::Tensor image = at::randn({1, 8, 5, 4});
  const at::Tensor expected = at::conv2d(image, filter, bias, /*stride=*/1, /*padding=*/1);
  const nn::Weights narrow = nn::Weights(weights::Checkpoint::Random(), at::kHalf).Scope("layer");
  for (const nn::Weights& view : {narrow, narrow.WithSpareCopies()}) {
    const std::unique_ptr<nn::Conv> layer = nn::LayerFactory().MakeConv(view, {8, 6});
    const auto adapter = Of({.factors = {taps}, .kronecker = blocks}, 0.7);
    nn::Step step = {.adapter = adapter.get()};
    const at::Tensor y =
        layer->Forward(image.permute({0, 2, 3, 1}).contiguous().to(at::kHalf), step);
    EXPECT_TRUE(IsClose(y.permute({0, 3, 1, 2}).to(at::kFloat), expected, 4e-3));
  }
}

// A graph's replay reads the tensors that it was recorded with, and never calls Adapter::For.
TEST_F(Adapters, ReclaimTheirTensorsWhereTheyLie) {
  const nn::AdaptableLayer layer = {
      {weights.site()},
      6,
      x.options(),
      std::make_shared<nn::SpareWeight>(nn::SpareWeight{base, at::empty({6, 8})})};
  const at::Tensor spare_in_graph = layer.spare->merged.view({6, 8});
  const auto other = Of({.factors = second}, 1);
  for (size_t kind = 0; kind < Kinds(1).size(); ++kind) {
    const auto recorded = Of(Kinds(1)[kind].first, 1);
    const nn::AdaptedLayer& adapted = *recorded->For(layer);
    const at::Tensor up_in_graph = kind == 0 ? adapted.low_rank()->up.view({6, 2}) : at::Tensor();
    for (const double scale : {1.0, -0.5, 1.0, 0.0}) {
      other->For(layer);
      recorded->WithScales({scale})->Reclaim();
      const at::Tensor expected = Kinds(scale)[kind].second;
      EXPECT_TRUE(IsClose(spare_in_graph, expected)) << kind << " at " << scale;
      EXPECT_TRUE(IsClose(adapted.Merged(base), expected)) << kind << " at " << scale;
      EXPECT_TRUE(kind > 0 || at::allclose(up_in_graph, first.up * scale)) << scale;
    }
  }
}

}  // namespace
}  // namespace tessera::testing
