// Properties that hold for every layout, size and batch, tried on seeded draws of them.
#include <atomic>
#include <numeric>
#include <random>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/parallel/launch_order.h"
#include "tests/worker/parallel/test_rank.h"
#include "worker/parallel/meta_counter.h"
#include "worker/tasks/deep_cache.h"

namespace tessera::testing {
namespace {

constexpr int kDraws = 40;
constexpr int kSteps = 4;

struct Draw {
  Draw(int seed, bool exact) {
    std::mt19937 random(seed);
    const auto from = [&](int least, int most) {
      return least + static_cast<int>(random() % (most - least + 1));
    };
    const auto one_of = [&](const auto& spellings) {
      return std::next(spellings.begin(), from(0, static_cast<int>(spellings.size()) - 1))->second;
    };
    do {
      layout = {.mesh = {.cfg = from(1, 2), .pipeline = from(1, 3)},
                .patch_mode = exact ? PatchMode::kFullSync : one_of(kPatchModes),
                .warmup_steps = from(0, 1),
                .comm_checkpoint = from(1, 90),
                .partition = from(0, 1) == 0 ? "parameters" : "uniform",
                .micro_batches = from(0, 3),
                .wire = exact ? Wire::kNone : one_of(kWires),
                .shard_weights = from(0, 3) == 0};
      (from(0, exact ? 1 : 4) == 0 ? layout.mesh.tensor : layout.mesh.patch) = from(1, 4);
      if (seed % 4 == 1) {
        layout.mesh.patch = 1;
        layout.mesh.sequence = from(2, 5);
      }
      if (layout.patch_mode == PatchMode::kNaive) layout.split_scheme = one_of(kSplitSchemes);
    } while (!layout.Validate().ok() || layout.mesh.size() > 12);
    if (seed % 3 == 0) layout.tensor_scope = TensorScope::kFeedForward;
    replays = from(0, 1) == 0;
    for (int row = from(1, 4); row > 0; --row) cfg_branches.push_back(from(0, 1));
    at::manual_seed(seed);
    inputs = at::randn({kSteps, std::ssize(cfg_branches), from(1, 19), from(1, 13), 4});
    name = absl::StrFormat("seed %d: %s, %s, branches %s", seed, layout.mesh.ToString(),
                           Spell(layout.patch_mode, kPatchModes), absl::StrJoin(cfg_branches, ""));
  }

  Layout layout;
  bool replays;
  std::vector<int> cfg_branches;
  at::Tensor inputs;  // For each step.
  std::string name;
};

struct Outcome {
  at::Tensor predictions;  // For each step.
  std::vector<int64_t> weight_bytes;
  std::vector<int64_t> step_bytes;
};

Outcome RunSteps(const Draw& draw, const Layout& layout, bool replays, bool steered = false) {
  const int ranks = layout.mesh.size();
  const comm::Connector connect = comm::InProcessConnector();
  std::vector<int> order(draw.cfg_branches.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<at::Tensor> predictions(ranks);
  std::vector<int64_t> weight_bytes(ranks);
  std::vector<std::atomic<int64_t>> step_bytes(kSteps);
  RunOnThreads(ranks, [&](int index) {
    TestRank rank(layout, index, InLaunchOrder(connect), draw.cfg_branches, replays, steered);
    weight_bytes[index] = rank.weight_bytes();
    nn::Tensors steps;
    for (int step = 0; step < kSteps; ++step) {
      const parallel::Prediction prediction = rank.Start(draw.inputs[step], order);
      if (rank.gets_predictions()) steps.push_back(prediction());
      step_bytes[step] += rank.TakeSentBytes();
    }
    if (!steps.empty()) predictions[index] = at::stack(steps);
  });
  // Each of these ranks runs the sampler, so they must not drift apart by a single bit.
  for (const at::Tensor& prediction : predictions) {
    EXPECT_TRUE(!prediction.defined() || at::equal(prediction, predictions[0])) << draw.name;
  }
  return {predictions[0], weight_bytes, {step_bytes.begin(), step_bytes.end()}};
}

void ExpectPredictedCosts(const Draw& draw, const Outcome& outcome) {
  parallel::MetaCounter counter(Postcard().denoiser, Postcard().autoencoder.decoder);
  const Layout& layout = draw.layout;
  const int64_t second_branch = std::reduce(draw.cfg_branches.begin(), draw.cfg_branches.end());
  const planner::StepLoad load = {{draw.inputs.size(2), draw.inputs.size(3)},
                                  {std::ssize(draw.cfg_branches) - second_branch, second_branch}};
  int64_t first_step = 0;
  int64_t later_step = 0;
  for (int rank = 0; rank < layout.mesh.size(); ++rank) {
    const planner::RankCounts counts =
        counter.CountDenoiser(layout, layout.mesh.Locate(rank), load);
    EXPECT_EQ(outcome.weight_bytes[rank], counts.weight_bytes) << draw.name;
    first_step += counts.first_step.bytes();
    later_step += counts.later_step.bytes();
  }
  for (int step = 0; step < kSteps; ++step) {
    const bool is_like_first = layout.ExchangeModeAt(step) == layout.ExchangeModeAt(0);
    if (!is_like_first &&
        layout.ExchangeModeAt(step) != layout.ExchangeModeAt(layout.warmup_steps + 1))
      continue;
    EXPECT_EQ(outcome.step_bytes[step], is_like_first ? first_step : later_step)
        << draw.name << ", step " << step;
  }
}

TEST(RandomLayouts, ExactOnesEqualOneDeviceAndCostWhatThePlannerSays) {
  for (int seed = 0; seed < kDraws; ++seed) {
    const Draw draw(seed, /*exact=*/true);
    const Outcome split = RunSteps(draw, draw.layout, draw.replays);
    EXPECT_TRUE(IsClose(split.predictions, RunSteps(draw, {}, false).predictions)) << draw.name;
    ExpectPredictedCosts(draw, split);
  }
}

TEST(RandomLayouts, ApproximateOnesReplayToTheSameAndCostWhatThePlannerSays) {
  for (int seed = 0; seed < kDraws; ++seed) {
    const Draw draw(seed, /*exact=*/false);
    const Outcome direct = RunSteps(draw, draw.layout, /*replays=*/false);
    const Outcome replayed = RunSteps(draw, draw.layout, /*replays=*/true);
    EXPECT_TRUE(IsClose(replayed.predictions, direct.predictions)) << draw.name;
    ExpectPredictedCosts(draw, direct);
    ExpectPredictedCosts(draw, replayed);
  }
}

TEST(RandomLayouts, TakeLorasAndControlNetsAndReplayThem) {
  for (int seed = 0; seed < kDraws / 2; ++seed) {
    const bool exact = seed % 2 == 0;
    const Draw draw(seed, exact);
    const at::Tensor replayed =
        RunSteps(draw, draw.layout, /*replays=*/true, /*steered=*/true).predictions;
    const at::Tensor direct =
        RunSteps(draw, exact ? Layout() : draw.layout, /*replays=*/false, /*steered=*/true)
            .predictions;
    EXPECT_TRUE(IsClose(replayed, direct)) << draw.name;
    EXPECT_FALSE(exact && IsClose(replayed, RunSteps(draw, {}, false).predictions, 1e-2));
  }
}

TEST(CachedSteps, DependOnNeitherBatchNorReplay) {
  at::manual_seed(0);
  const at::Tensor inputs = at::randn({kSteps, 2, 9, 7, 4});
  const auto run = [&](int interval, bool shares_batches) {
    TestRank rank({}, 0, comm::InProcessConnector(), {0, 1}, /*replays=*/shares_batches,
                  /*steered=*/true);
    rank.row(1).step_cache =
        std::make_shared<tasks::DeepCache>(Postcard().denoiser.DeepSegments(), interval);
    nn::Tensors rows;
    for (int step = 0; step < kSteps; ++step) {
      if (shares_batches) {
        rows.push_back(rank.Start(inputs[step])());
      } else {
        for (const int row : {0, 1}) rows.push_back(rank.Start(inputs[step], {row})());
      }
    }
    return at::cat(rows).unflatten(0, {kSteps, 2});
  };
  const at::Tensor cached = run(2, /*shares_batches=*/true);
  EXPECT_TRUE(IsClose(cached, run(2, /*shares_batches=*/false)));
  const at::Tensor plain = run(1, /*shares_batches=*/false);
  EXPECT_TRUE(IsClose(cached.select(1, 0), plain.select(1, 0)));
  EXPECT_TRUE(IsClose(cached[2][1], plain[2][1]));
  EXPECT_FALSE(IsClose(cached[3][1], plain[3][1], 1e-2));
}

TEST(CachedSteps, KeepTheGraphOfTheRowsThatDoNotSkip) {
  TestRank rank({}, 0, comm::InProcessConnector(), {0, 1}, /*replays=*/true);
  rank.row(1).step_cache =
      std::make_shared<tasks::DeepCache>(Postcard().denoiser.DeepSegments(), 9);
  const at::Tensor input = at::randn({2, 8, 8, 4});
  for (int step = 0; step < 4; ++step) {
    rank.Start(input)();
    rank.graphs().EndPlan();
    rank.graphs().DropIdle();
  }
  // Three ranges for both rows, and the middle one for the first row alone.
  EXPECT_EQ(rank.device().recordings, 4);
}

TEST(SdxlCosts, NoRankOfTwoHoldsMoreThan62PercentOfTheUnet) {
  const nn::Network unet = SdxlSizedUnet();
  parallel::MetaCounter counter(unet, Postcard().autoencoder.decoder);
  for (const Layout& layout : {Layout{.mesh = {.pipeline = 2}}, Layout{.mesh = {.tensor = 2}},
                               Layout{.mesh = {.cfg = 2}, .shard_weights = true}}) {
    for (const int rank : {0, 1}) {
      EXPECT_LT(
          counter.CountDenoiser(layout, layout.mesh.Locate(rank), {{128, 128}}).weight_bytes / 4,
          unet.parameters() * 62 / 100);
    }
  }
}

}  // namespace
}  // namespace tessera::testing
