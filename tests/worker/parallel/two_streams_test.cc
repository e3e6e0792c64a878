// The seams that a joint transformer needs, on a network that is small enough to compute by hand:
// a text stream beside the image's, prompts of any length, and the first-block cache.
#include <gtest/gtest.h>

#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/parallel/denoiser_rank.h"
#include "tests/worker/parallel/launch_order.h"
#include "worker/models/layers/transformer.h"
#include "worker/parallel/split_denoiser.h"
#include "worker/tasks/first_block_cache.h"

namespace tessera::testing {
namespace {

constexpr int64_t kStreamWidth = 8;
constexpr int kJointBlocks = 3;

struct NoEmbeddings final : nn::Embedder {
  nn::NamedTensors Precompute(const nn::Conditioning&, nn::Step&) const override { return {}; }
  nn::NamedTensors Forward(const at::Tensor&, const nn::NamedTensors&, nn::Step&) const override {
    return {};
  }
};

struct OpenStreams final : nn::Segment {
  at::Tensor Precompute(const nn::Conditioning& conditioning, nn::Step&) const override {
    return conditioning.at(kTextConditioning).unsqueeze(2);
  }
  nn::Tensors Forward(const nn::Tensors& inputs, nn::Step& step) const override {
    return {step.OwnPart(inputs[0]).contiguous(), step.OwnText(step.precomputed).contiguous()};
  }
};

struct CloseStreams final : nn::Segment {
  nn::Tensors Forward(const nn::Tensors& inputs, nn::Step&) const override { return inputs; }
};

struct JointBlock final : nn::Segment {
  using Spec = models::FeedForward::Spec;
  JointBlock(const nn::LayerFactory& factory, const nn::Weights& weights, const Spec& spec)
      : mlp(factory, weights, spec),
        attention(factory.MakeAttention({1, kStreamWidth, nn::Attention::Keys::kTextAndImage})) {}

  nn::Tensors Forward(const nn::Tensors& inputs, nn::Step& step) const override {
    const at::Tensor joint = at::cat({inputs[1], inputs[0]}, 1);
    const at::Tensor mixed = attention->Forward(joint, at::cat({joint, joint}, -1), {}, step);
    return {mlp.Forward(mixed.slice(1, inputs[1].size(1)), step, {.residual = inputs[0]}),
            mlp.Forward(inputs[1], step, {.residual = inputs[1]})};
  }

  models::FeedForward mlp;
  std::unique_ptr<nn::Attention> attention;
};

const JointBlock::Spec kJointSpec = {kStreamWidth, 16, nn::Activation::kGelu};

nn::Network JointNetwork() {
  nn::Network network;
  network.input = {kStreamWidth};
  network.conditioning[kTextConditioning] = {{4, kStreamWidth}};
  network.build_embedder = [](auto&&...) { return std::make_unique<NoEmbeddings>(); };
  const std::vector<ValueShape> shapes = {network.input,
                                          {.channels = kStreamWidth, .tokens = Tokens::kText}};
  std::vector<ValueId> streams =
      network.Add("open", {0}, shapes, [](auto&&...) { return std::make_unique<OpenStreams>(); });
  for (int i = 0; i < kJointBlocks; ++i)
    streams = network.Add<JointBlock>(std::to_string(i), kJointSpec, streams, shapes);
  network.blocks = {1, network.size()};
  network.Add("close", {streams[0]}, std::vector{network.input},
              [](auto&&...) { return std::make_unique<CloseStreams>(); });
  nn::Measure(network, weights::Checkpoint::Random());
  return network;
}

at::Tensor ByHand(const at::Tensor& image, const at::Tensor& text, int blocks = kJointBlocks) {
  nn::Tensors streams = {image, text.unsqueeze(2)};
  const nn::Weights weights(weights::Checkpoint::Random(), at::kFloat);
  nn::Step step;
  for (int i = 0; i < blocks; ++i)
    streams = JointBlock({}, weights.Scope(std::to_string(i)), kJointSpec).Forward(streams, step);
  return streams[0];
}

class JointRank {
 public:
  JointRank(const Layout& layout, int rank, const comm::Connector& connect)
      : own_(JointNetwork(), layout, rank, connect, /*replays=*/true) {}

  parallel::Row Admit(const at::Tensor& text, int cfg_branch = 0) {
    parallel::Row row = {.cfg_branch = cfg_branch,
                         .conditioning = {{kTextConditioning, {{text.size(1), kStreamWidth}}}},
                         .timestep = at::zeros({1})};
    own_.split.denoiser().Admit(row, [&] { return nn::Conditioning{{kTextConditioning, text}}; });
    return row;
  }

  // Undefined on a later pipeline stage.
  at::Tensor Step(const std::vector<parallel::Row*>& rows) {
    const parallel::Prediction prediction =
        own_.split.denoiser().Start({rows, {rows[0]->input.size(1), 1}}, 1);
    return own_.split.pipeline().is_first() ? prediction() : at::Tensor();
  }

  int recordings() const { return own_.device.recordings; }

 private:
  DenoiserRank own_;
};

TEST(TwoStreams, PassThroughEveryLayoutWithTextsOfAnyLength) {
  at::manual_seed(0);
  const at::Tensor image = at::randn({1, 3, 1, kStreamWidth});
  const nn::Tensors texts = {at::randn({1, 2, kStreamWidth}), at::randn({1, 7, kStreamWidth}),
                             at::randn({1, 2, kStreamWidth})};
  for (const Layout& layout : std::vector<Layout>{
           {},
           {.mesh = {.pipeline = 4}},
           {.mesh = {.pipeline = 2, .patch = 4}},
           {.mesh = {.pipeline = 2, .tensor = 3}, .tensor_scope = TensorScope::kFeedForward},
           {.mesh = {.cfg = 2}, .shard_weights = true}}) {
    const comm::Connector connect = comm::InProcessConnector();
    RunOnThreads(layout.mesh.size(), [&](int index) {
      JointRank rank(layout, index, connect);
      for (const at::Tensor& text : texts) {
        parallel::Row row = rank.Admit(text);
        row.input = image;
        const at::Tensor prediction = rank.Step({&row});
        EXPECT_TRUE(!prediction.defined() || IsClose(prediction, ByHand(image, text)))
            << layout.mesh.ToString();
      }
      EXPECT_LE(rank.recordings(), 2) << "one graph for each length";
    });
  }
}

// One step of a row with a first-block cache.
struct CachedStep {
  at::Tensor input;
  at::Tensor last_whole;  // The input of the latest step that is to run every block.
};

at::Tensor ByHand(const CachedStep& step, const at::Tensor& text) {
  return ByHand(step.input, text, 1) + ByHand(step.last_whole, text) -
         ByHand(step.last_whole, text, 1);
}

TEST(TwoStreams, RanksAgreeOnEachRowsSkipInEveryExactLayout) {
  at::manual_seed(0);
  const at::Tensor text = at::randn({1, 5, kStreamWidth});
  const at::Tensor a = at::randn({1, 3, 1, kStreamWidth});
  at::Tensor b = a.clone();
  b.select(1, 0) *= -8;  // Only the first band sees that directly.
  const at::Tensor nudge = 0.02 * at::randn_like(a);
  // Each row skips alone and with the other, and then a row with no cache joins them.
  const std::vector<std::vector<CachedStep>> steps = {
      {{a, a}, {a, a}},
      {{a + nudge, a}, {b, b}},
      {{a - nudge, a}, {b + nudge, b}},
      {{b, b}, {b - nudge, b}},
      {{b + nudge, b}, {b + nudge, b}, {a + nudge, a + nudge}}};
  ASSERT_FALSE(IsClose(ByHand(steps[1][0], text), ByHand(a + nudge, text)));

  constexpr TensorScope kMlps = TensorScope::kFeedForward;
  for (const Layout& layout :
       std::vector<Layout>{{},
                           {.mesh = {.cfg = 2}},
                           {.mesh = {.tensor = 2}, .tensor_scope = kMlps},
                           {.mesh = {.patch = 4}},
                           {.mesh = {.sequence = 2, .tensor = 2}, .tensor_scope = kMlps},
                           {.mesh = {.pipeline = 5}},
                           {.mesh = {.pipeline = 2, .patch = 4}, .shard_weights = true},
                           {.mesh = {.cfg = 2, .patch = 4}, .shard_weights = true},
                           {.mesh = {.cfg = 2, .pipeline = 3}, .shard_weights = true}}) {
    const comm::Connector connect = comm::InProcessConnector();
    RunOnThreads(layout.mesh.size(), [&](int index) {
      JointRank rank(layout, index, InLaunchOrder(connect));
      std::vector<parallel::Row> rows = {rank.Admit(text), rank.Admit(text, /*cfg_branch=*/1),
                                         rank.Admit(text)};
      for (const int i : {0, 1})
        rows[i].step_cache = std::make_shared<tasks::FirstBlockCache>(JointNetwork(), 0.2);
      for (size_t step = 0; step < steps.size(); ++step) {
        std::vector<parallel::Row*> batch;
        nn::Tensors expected;
        for (const CachedStep& own : steps[step]) {
          batch.emplace_back(&rows[batch.size()])->input = own.input;
          expected.push_back(ByHand(own, text));
        }
        const at::Tensor prediction = rank.Step(batch);
        EXPECT_TRUE(!prediction.defined() || IsClose(prediction, at::cat(expected)))
            << layout.mesh.ToString() << ", step " << step;
      }
    });
  }
}

}  // namespace
}  // namespace tessera::testing
