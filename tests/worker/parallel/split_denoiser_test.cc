#include <chrono>
#include <future>

#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/parallel/test_rank.h"
#include "worker/parallel/split_decoder.h"

namespace tessera::testing {
namespace {

Layout Exact(const std::string& mesh) {
  return {.mesh = Mesh::Parse(mesh).value(), .patch_mode = PatchMode::kFullSync};
}

Layout TwoBands(PatchMode mode, int warmup_steps) {
  return {.mesh = {.patch = 2}, .patch_mode = mode, .warmup_steps = warmup_steps};
}

TEST(SplitDenoiser, EveryExactLayoutGivesDiffusersPrediction) {
  for (const std::string layout : {"", "cfg=2", "pipeline=2", "pipeline=7", "patch=2", "patch=3",
                                   "tensor=2", "tensor=9", "cfg=2,pipeline=3,patch=3"}) {
    const comm::Connector connect = comm::InProcessConnector();
    RunOnThreads(Mesh::Parse(layout)->size(), [&](int index) {
      TestRank rank(Exact(layout), index, connect);
      const parallel::Prediction prediction = rank.Start(Golden("unet.input"));
      if (!rank.gets_predictions()) return;
      EXPECT_TRUE(IsClose(prediction(), Golden("unet.conv_out"))) << layout;
    });
  }
}

// `--parallel` offers no such layout, but modes that are to come stack in the same way.
TEST(SplitDenoiser, TensorLayersWrapPatchLayers) {
  for (const TensorScope scope : {TensorScope::kAll, TensorScope::kFeedForward}) {
    const comm::Connector connect = comm::InProcessConnector();
    RunOnThreads(6, [&](int index) {
      TestRank rank({.mesh = {.patch = 2, .tensor = 3}, .tensor_scope = scope}, index, connect);
      EXPECT_TRUE(IsClose(rank.Start(Golden("unet.input"))(), Golden("unet.conv_out")));
    });
  }
}

TEST(SplitDenoiser, RowsAtTwoLoraScalesTakeTurnsInOneGraph) {
  for (const std::string layout : {"", "patch=2", "tensor=2"}) {
    const comm::Connector connect = comm::InProcessConnector();
    RunOnThreads(Mesh::Parse(layout)->size(), [&](int index) {
      const comm::Connector alone = comm::InProcessConnector();
      TestRank eager({}, 0, alone, {0, 0}, /*replays=*/false, /*steered=*/true);
      TestRank rank(Exact(layout), index, connect, {0, 0}, /*replays=*/true, /*steered=*/true);
      const at::Tensor input = Golden("unet.input");
      const at::Tensor unscaled = eager.Start(input, {1})();
      for (TestRank* each : {&eager, &rank})
        each->row(1).adapter = each->row(0).adapter->WithScales({-0.2});
      const nn::Tensors expected = {eager.Start(input, {0})(), eager.Start(input, {1})()};
      EXPECT_FALSE(IsClose(expected[1], unscaled, 1e-3));

      EXPECT_TRUE(IsClose(rank.Start(input, {0})(), expected[0])) << layout;
      const int recordings = rank.device().recordings;
      EXPECT_GT(recordings, 0);
      for (const int row : {1, 0, 1}) {
        EXPECT_TRUE(IsClose(rank.Start(input, {row})(), expected[row])) << layout;
        rank.graphs().EndPlan();
      }
      EXPECT_EQ(rank.device().recordings, recordings) << layout;
    });
  }
}

TEST(SplitDenoiser, FirstStageRunsAheadOfTheSecond) {
  const comm::Connector connect = comm::InProcessConnector();
  std::promise<void> both_started;
  RunOnThreads(2, [&](int index) {
    TestRank rank(Exact("pipeline=2"), index, connect);
    if (index == 1) {
      EXPECT_EQ(both_started.get_future().wait_for(std::chrono::minutes(1)),
                std::future_status::ready);
    }
    const parallel::Prediction first = rank.Start(Golden("unet.input"), {0});
    const parallel::Prediction second = rank.Start(Golden("unet.input"), {1});
    if (index == 1) return;
    both_started.set_value();
    EXPECT_TRUE(IsClose(at::cat({first(), second()}), Golden("unet.conv_out")));
  });
}

// While the input stands still, stale values are the fresh ones.
TEST(SplitDenoiser, DisplacedBandsAreExactUntilTheInputMoves) {
  for (const PatchMode mode :
       {PatchMode::kCorrectedAsyncGn, PatchMode::kStaleGn, PatchMode::kSyncGn}) {
    const comm::Connector connect = comm::InProcessConnector();
    RunOnThreads(2, [&](int index) {
      TestRank rank(TwoBands(mode, /*warmup_steps=*/0), index, connect);
      const at::Tensor input = Golden("unet.input");
      const at::Tensor expected = Golden("unet.conv_out");
      EXPECT_TRUE(IsClose(rank.Start(input)(), expected));
      // Each row finds its own stale values, whatever its place and batch.
      EXPECT_TRUE(IsClose(rank.Start(input, {1, 0})(), expected.flip(0)));
      EXPECT_TRUE(IsClose(rank.Start(input, {0})()[0], expected[0]));
      EXPECT_TRUE(IsClose(rank.Start(input)(), expected));

      const at::Tensor moved = input * 0.9;
      const at::Tensor exact = TestRank({}, 0, connect).Start(moved)();
      const at::Tensor displaced = rank.Start(moved)();
      EXPECT_FALSE(IsClose(displaced, exact, 1e-3));
      EXPECT_TRUE(IsClose(displaced, exact, 0.2));
    });
  }
}

// Counts the times that a rank waits for a transfer in the step that started it.
class WaitCounter final : public comm::Communicator {
 public:
  WaitCounter(std::unique_ptr<Communicator> inner, const int& step, int& waits)
      : Communicator(inner->rank(), inner->size()),
        inner_(std::move(inner)),
        step_(step),
        waits_(waits) {}

 protected:
  std::function<void()> Start(const comm::Transfers& sends,
                              const comm::Transfers& receives) override {
    const auto pending = std::make_shared<comm::Pending>(inner_->Exchange(sends, receives));
    return [this, pending, started = step_] {
      if (step_ == started) ++waits_;
      pending->Wait();
    };
  }

 private:
  std::unique_ptr<Communicator> inner_;
  const int& step_;
  int& waits_;
};

TEST(SplitDenoiser, AfterWarmUpBandsWaitOnlyForTheOutput) {
  const comm::Connector connect = comm::InProcessConnector();
  RunOnThreads(2, [&](int index) {
    int step = 0;
    int waits = 0;
    const auto count = [&](const std::string& name, int rank, int size) {
      return std::make_unique<WaitCounter>(connect(name, rank, size), step, waits);
    };
    TestRank rank(TwoBands(PatchMode::kCorrectedAsyncGn, /*warmup_steps=*/1), index, count);
    for (; step < 4; ++step) {
      waits = 0;
      rank.Start(Golden("unet.input"))();
      EXPECT_EQ(waits == 1, step > 1) << waits << " waits in step " << step;
    }
  });
}

// Each step's change corrects the last one's rounding, so even two bits catch up with a still
// input.
TEST(SplitDenoiser, QuantisationErrorDoesNotPileUp) {
  Layout layout = TwoBands(PatchMode::kSyncGn, /*warmup_steps=*/0);
  layout.wire = Wire::kInt2;
  const comm::Connector connect = comm::InProcessConnector();
  RunOnThreads(2, [&](int index) {
    TestRank rank(layout, index, connect);
    rank.Start(Golden("unet.input") * 0.9)();
    EXPECT_FALSE(IsClose(rank.Start(Golden("unet.input"))(), Golden("unet.conv_out"), 1e-3));
    for (int step = 0; step < 60; ++step) rank.Start(Golden("unet.input"))();
    EXPECT_TRUE(IsClose(rank.Start(Golden("unet.input"))(), Golden("unet.conv_out")));
  });
}

TEST(SplitDenoiser, NaivePatchesAreSeparateImagesCutInTurn) {
  Layout layout = TwoBands(PatchMode::kNaive, /*warmup_steps=*/0);
  layout.split_scheme = SplitScheme::kAlternate;
  const comm::Connector connect = comm::InProcessConnector();
  const at::Tensor input = Golden("unet.input");
  RunOnThreads(2, [&](int index) {
    TestRank rank(layout, index, connect);
    TestRank whole({}, 0, connect);
    for (const int64_t dim : {1, 2, 1}) {
      const at::Tensor expected =
          at::cat({whole.Start(input.slice(dim, 0, 4))(), whole.Start(input.slice(dim, 4))()}, dim);
      EXPECT_TRUE(IsClose(rank.Start(input)(), expected));
    }
  });
}

TEST(SplitDecoder, BandsGiveDiffusersImageToEachRankInTurn) {
  const comm::Connector connect = comm::InProcessConnector();
  const Mesh mesh = {.patch = 3};  // The latents have two rows, so one rank has no band.
  RunOnThreads(3, [&](int index) {
    parallel::Links links(mesh, mesh.Locate(index), connect, nullptr);
    parallel::SplitDecoder decoder(Postcard().autoencoder.decoder,
                                   {Postcard().WeightsOf("vae"), at::kFloat}, links);
    for (int turn = 0; turn < 3; ++turn) {
      at::Tensor image;
      decoder.Decode(Golden("vae.input"), [&](const at::Tensor& frames) { image = frames; });
      ASSERT_EQ(image.defined(), turn == index);
      EXPECT_TRUE(turn != index || IsClose(image, Golden("vae.decoder.conv_out")));
    }
  });
}

}  // namespace
}  // namespace tessera::testing
