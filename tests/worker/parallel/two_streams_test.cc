// The seams that a joint transformer needs, on a network that is small enough to compute by hand:
// a text stream beside the image's, prompts of any length, and a step cache that goes by the
// values.
#include <absl/functional/bind_front.h>
#include <gtest/gtest.h>

#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/engine/test_device.h"
#include "worker/engine/graph_cache.h"
#include "worker/models/layers/transformer.h"
#include "worker/parallel/split_denoiser.h"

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
  nn::Measure(network, weights::Checkpoint::Random());
  return network;
}

at::Tensor ByHand(const at::Tensor& image, const at::Tensor& text) {
  nn::Tensors streams = {image, text.unsqueeze(2)};
  const nn::Weights weights(weights::Checkpoint::Random(), at::kFloat);
  nn::Step step;
  for (int i = 0; i < kJointBlocks; ++i)
    streams = JointBlock({}, weights.Scope(std::to_string(i)), kJointSpec).Forward(streams, step);
  return streams[0];
}

class JointRank {
 public:
  JointRank(const Layout& layout, int rank, const comm::Connector& connect)
      : links_(layout.mesh, layout.mesh.Locate(rank), connect, nullptr),
        split_(JointNetwork(), weights::Checkpoint::Random(), links_,
               {.layout = layout,
                .tensor_options = at::kFloat,
                .replay = absl::bind_front(&engine::GraphCache::Run, &graphs_),
                .replay_transfers = true}) {}

  parallel::Row Admit(const at::Tensor& text) {
    parallel::Row row = {.conditioning = {{kTextConditioning, {{text.size(1), kStreamWidth}}}},
                         .timestep = at::zeros({1})};
    split_.denoiser().Admit(row, [&] { return nn::Conditioning{{kTextConditioning, text}}; });
    return row;
  }

  // Undefined on a later pipeline stage.
  at::Tensor Step(const std::vector<parallel::Row*>& rows) {
    const parallel::Prediction prediction =
        split_.denoiser().Start({rows, {rows[0]->input.size(1), 1}}, 1);
    return split_.pipeline().is_first() ? prediction() : at::Tensor();
  }

  int recordings() const { return device_.recordings; }

 private:
  parallel::Links links_;
  TestDevice device_;
  engine::GraphCache graphs_{device_, [] { return TestDevice::kBytes; }};
  parallel::SplitDenoiser split_;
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

// Skips the middle block while the whole image's stream has hardly moved since it last ran.
class SkipWhileStill final : public nn::StepCache {
 public:
  const std::vector<int>& cuts() const override { return cuts_; }

  at::Tensor Measure(const nn::Tensors& values) override {
    return kept_.empty() ? at::Tensor() : (values[kWatched] - seen_).abs().sum().view({1});
  }

  bool Skips(int /*step*/, const at::Tensor& sums) override {
    return sums.defined() && sums.item<float>() < 1;
  }

  nn::Tensors Restore(const nn::Tensors& /*values*/) const override { return kept_; }

  void Store(const nn::Tensors& values, const nn::Tensors& outputs) override {
    seen_ = values[kWatched];
    kept_ = outputs;
  }

 private:
  static constexpr ValueId kWatched = 3;  // The first block's image.
  std::vector<int> cuts_ = {2, 3};
  at::Tensor seen_;
  nn::Tensors kept_;
};

TEST(TwoStreams, RanksAgreeOnEachRowsSkip) {
  at::manual_seed(0);
  const at::Tensor text = at::randn({1, 5, kStreamWidth});
  const at::Tensor image = at::randn({1, 2, 1, kStreamWidth});
  at::Tensor moved = image.clone();
  moved.select(1, 0) += 5;  // Only the first band sees that.
  for (const int bands : {1, 2, 3}) {
    const comm::Connector connect = comm::InProcessConnector();
    RunOnThreads(bands, [&](int index) {
      JointRank rank({.mesh = {.patch = bands}}, index, connect);
      std::vector<parallel::Row> rows = {rank.Admit(text), rank.Admit(text)};
      for (parallel::Row& row : rows) {
        row.step_cache = std::make_shared<SkipWhileStill>();
        row.input = image;
      }
      rank.Step({rows.data(), &rows[1]});
      rows[0].input = image + 0.01;
      rows[1].input = moved + 0.01;
      const nn::Tensors second = rank.Step({rows.data(), &rows[1]}).split(1);
      EXPECT_TRUE(IsClose(second[0], ByHand(image, text))) << bands;
      EXPECT_FALSE(IsClose(second[0], ByHand(rows[0].input, text))) << bands;
      EXPECT_TRUE(IsClose(second[1], ByHand(rows[1].input, text))) << bands;
    });
  }
}

}  // namespace
}  // namespace tessera::testing
