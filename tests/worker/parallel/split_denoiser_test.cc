#include "worker/parallel/split_denoiser.h"

#include <chrono>
#include <future>

#include "tests/support/tensors.h"
#include "worker/comm/transports.h"

namespace tessera::testing {
namespace {

using parallel::Row;
using parallel::SplitDenoiser;

// One rank with the two rows of the golden batch.
class Rank {
 public:
  Rank(const std::string& layout, int rank, const comm::Connector& connect,
       parallel::BandExchange::Options patch = {.mode = PatchMode::kFullSync})
      : mesh_(Mesh::Parse(layout).value()),
        split_(Postcard().denoiser, Postcard().denoiser_weights,
               {.mesh = mesh_,
                .place = mesh_.Locate(rank),
                .patch = patch,
                .tensor_options = at::kFloat,
                .connect = connect}) {
    for (int i = 0; i < 2; ++i) {
      rows_[i].lane = i;
      rows_[i].timestep = Golden("timesteps").narrow(0, i, 1);
      split_.denoiser().Admit(rows_[i], [i] {
        return nn::Conditioning{Golden("context").narrow(0, i, 1),
                                Golden("vector").narrow(0, i, 1)};
      });
    }
  }

  bool gets_predictions() { return split_.pipeline().is_first(); }

  // `order` lists the rows of the batch; `input` has both, in their own order.
  parallel::Prediction Start(const at::Tensor& input, const std::vector<int>& order = {0, 1}) {
    std::vector<Row*> batch;
    for (const int i : order) {
      rows_[i].input = input.narrow(0, i, 1);
      batch.push_back(&rows_[i]);
    }
    parallel::Prediction prediction =
        split_.denoiser().Start({batch, {input.size(1), input.size(2)}}, mesh_.pipeline);
    for (Row* row : batch) ++row->step;
    return prediction;
  }

 private:
  Mesh mesh_;
  SplitDenoiser split_;
  std::array<Row, 2> rows_;
};

TEST(SplitDenoiser, EveryExactLayoutGivesDiffusersPrediction) {
  for (const std::string layout : {"", "cfg=2", "pipeline=2", "pipeline=7", "patch=2", "patch=3",
                                   "cfg=2,pipeline=3,patch=3"}) {
    const comm::Connector connect = comm::InProcessConnector();
    RunOnThreads(Mesh::Parse(layout)->size(), [&](int index) {
      Rank rank(layout, index, connect);
      const parallel::Prediction prediction = rank.Start(Golden("unet.input"));
      if (!rank.gets_predictions()) return;
      EXPECT_TRUE(IsClose(prediction(), Golden("unet.conv_out"))) << layout;
    });
  }
}

TEST(SplitDenoiser, FirstStageRunsAheadOfTheSecond) {
  const comm::Connector connect = comm::InProcessConnector();
  std::promise<void> both_started;
  RunOnThreads(2, [&](int index) {
    Rank rank("pipeline=2", index, connect);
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
      Rank rank("patch=2", index, connect, {mode, /*warmup_steps=*/0});
      const at::Tensor input = Golden("unet.input");
      const at::Tensor expected = Golden("unet.conv_out");
      EXPECT_TRUE(IsClose(rank.Start(input)(), expected));
      // Each row finds its own stale values, whatever its place and company.
      EXPECT_TRUE(IsClose(rank.Start(input, {1, 0})(), expected.flip(0)));
      EXPECT_TRUE(IsClose(rank.Start(input, {0})()[0], expected[0]));
      EXPECT_TRUE(IsClose(rank.Start(input)(), expected));

      const at::Tensor moved = input * 0.9;
      const at::Tensor exact = Rank("", 0, connect).Start(moved)();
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
    Rank rank("patch=2", index, count, {.warmup_steps = 1});
    for (; step < 4; ++step) {
      waits = 0;
      rank.Start(Golden("unet.input"))();
      EXPECT_EQ(waits == 1, step > 1) << waits << " waits in step " << step;
    }
  });
}

}  // namespace
}  // namespace tessera::testing
