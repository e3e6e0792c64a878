// Seeded random layouts of the transformers whose ranks share the text as well as the image.
#include <random>

#include <absl/strings/str_format.h>
#include <gmock/gmock.h>

#include "common/topology/planner/search.h"
#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/parallel/denoiser_rank.h"
#include "tests/worker/parallel/launch_order.h"
#include "worker/models/flux/flux_transformer.h"
#include "worker/models/flux2/flux2_transformer.h"
#include "worker/models/layers/axial_rope.h"
#include "worker/models/z_image/z_image_transformer.h"
#include "worker/parallel/meta_counter.h"
#include "worker/parallel/split_denoiser.h"

namespace tessera::testing {
namespace {

nn::Network SmallJointTransformer(int family) {
  const auto config = [](const char* json) { return weights::Config::Parse("config.json", json); };
  if (family == 0) {
    return models::DescribeFluxTransformer(config(
        R"({"num_layers": 2, "num_single_layers": 2, "num_attention_heads": 3, "in_channels": 8,
            "attention_head_dim": 8, "axes_dims_rope": [2, 2, 4], "joint_attention_dim": 6,
            "pooled_projection_dim": 4, "guidance_embeds": true})"));
  }
  if (family == 1) {
    return models::DescribeFlux2Transformer(config(
        R"({"num_layers": 1, "num_single_layers": 2, "num_attention_heads": 4, "in_channels": 8,
            "attention_head_dim": 8, "axes_dims_rope": [2, 2, 2, 2], "joint_attention_dim": 6,
            "guidance_embeds": false})"));
  }
  return models::DescribeZImageTransformer(config(
      R"({"n_layers": 2, "n_refiner_layers": 1, "n_heads": 5, "dim": 40, "in_channels": 2,
          "axes_dims": [2, 2, 4], "cap_feat_dim": 6})"));
}

// Two rows, of so many tokens that some ranks may have none.
struct JointRows {
  JointRows(int family, int64_t text_tokens, int64_t image_tokens)
      : network(SmallJointTransformer(family)), extent{image_tokens, 1} {
    for (auto& [name, shape] : network.conditioning) {
      if (name.starts_with(kTextConditioning)) shape.sizes[0] = text_tokens;
    }
    nn::Measure(network, weights::Checkpoint::Random());
    at::manual_seed(image_tokens);
    inputs = at::randn({2, 1, image_tokens, 1, network.input.channels});
    for (const int64_t columns : {2, 3}) {
      conditioning.push_back(nn::RandomConditioning(network.conditioning, at::kFloat));
      at::Tensor& grids = conditioning.back().at(models::kTokenGrids);
      grids = models::TokenGridsTensor({{.columns = columns}}, grids.size(1), at::kCPU);
    }
  }

  nn::Network network;
  Extent extent;
  at::Tensor inputs;
  std::vector<nn::Conditioning> conditioning;
};

// The second of two steps with one input, in which stale keys and values are exact too. Expects the
// costs that the planner gives.
at::Tensor PredictJointly(const JointRows& given, const Layout& layout, bool replays) {
  const nn::Network no_decoder;
  parallel::MetaCounter counter(given.network, no_decoder);
  std::vector<planner::RankCounts> counts(layout.mesh.size());
  for (int rank = 0; rank < layout.mesh.size(); ++rank)
    counts[rank] = counter.CountDenoiser(layout, layout.mesh.Locate(rank), {given.extent});
  const comm::Connector connect = comm::InProcessConnector();
  nn::Tensors predictions(layout.mesh.size());
  RunOnThreads(layout.mesh.size(), [&](int rank) {
    const c10::InferenceMode as_in_a_worker;
    DenoiserRank own(given.network, layout, rank, InLaunchOrder(connect), replays);
    auto& [links, device, graphs, split] = own;
    EXPECT_EQ(split.weight_bytes(), counts[rank].weight_bytes);
    std::vector<parallel::Row> rows(2);
    const std::vector<parallel::Row*> batch = {rows.data(), &rows[1]};
    for (const int i : {0, 1}) {
      rows[i] = {.cfg_branch = i,
                 .conditioning = given.network.conditioning,
                 .timestep = at::full({1}, 700.0 - 300 * i),
                 .input = given.inputs[i]};
      split.denoiser().Admit(rows[i], [&] { return given.conditioning[i]; });
    }
    links.TakeTraffic();
    for (const int step : {0, 1}) {
      rows[0].step = rows[1].step = step;
      const parallel::Prediction result =
          split.denoiser().Start({batch, given.extent}, layout.micro_batch_count());
      if (split.pipeline().is_first()) predictions[rank] = result();
      int64_t sent = 0;
      for (const auto& [mode, traffic] : links.TakeTraffic()) {
        for (const auto& [kind, volume] : traffic) sent += volume.bytes;
      }
      EXPECT_EQ(sent, (step == 0 ? counts[rank].first_step : counts[rank].later_step).bytes())
          << planner::FlagsOf(layout) << ", rank " << rank;
    }
    EXPECT_TRUE(!replays || layout.shard_weights || device.recordings > 0 ||
                layout.mesh.Locate(rank).band() >= given.extent.height);
  });
  // Each of these ranks runs the sampler, so they must not drift apart by a single bit.
  for (const at::Tensor& prediction : predictions)
    EXPECT_TRUE(!prediction.defined() || prediction.equal(predictions[0]));
  return predictions[0];
}

TEST(JointLayouts, EqualOneDeviceAndCostWhatThePlannerSays) {
  for (int seed = 0; seed < 48; ++seed) {
    std::mt19937 random(seed);
    const auto from = [&](int least, int most) {
      return least + static_cast<int>(random() % (most - least + 1));
    };
    Layout layout;
    do {
      layout = {.mesh = {.cfg = from(1, 2), .pipeline = from(1, 3), .tensor = from(1, 3)},
                .patch_mode = from(0, 1) == 0 ? PatchMode::kFullSync : PatchMode::kStaleGn,
                .warmup_steps = 0,
                .comm_checkpoint = from(1, 4),
                .micro_batches = from(0, 2),
                .shard_weights = from(0, 3) == 0,
                .tensor_scope = from(0, 3) == 0 ? TensorScope::kFeedForward : TensorScope::kAll};
      (seed % 4 == 0 ? layout.mesh.patch : layout.mesh.sequence) = from(1, 7);
    } while (!layout.Validate().ok() || layout.mesh.size() > 12);
    const int text_tokens = from(1, 9);
    const JointRows rows(seed % 3, text_tokens, from(1, 13));
    SCOPED_TRACE(absl::StrFormat("seed %d: %s, %d + %d tokens", seed, planner::FlagsOf(layout),
                                 text_tokens, rows.extent.height));
    EXPECT_TRUE(IsClose(PredictJointly(rows, layout, /*replays=*/from(0, 1) == 0),
                        PredictJointly(rows, {}, /*replays=*/false)));
  }
}

// Without this, ranks that ignored each other might pass the test above.
TEST(JointLayouts, AnotherRanksTokensMatter) {
  for (const int family : {0, 1, 2}) {
    JointRows rows(family, 4, 6);
    const Layout layout = {.mesh = {.sequence = 2}};
    const at::Tensor before = PredictJointly(rows, layout, /*replays=*/false);
    rows.inputs.narrow(2, 3, 3).neg_();
    const at::Tensor after = PredictJointly(rows, layout, /*replays=*/false);
    EXPECT_FALSE(IsClose(after.narrow(1, 0, 3), before.narrow(1, 0, 3), 1e-3)) << family;
  }
}

TEST(JointLayouts, AQuantisedAllToAllIsCloseAndReplays) {
  const JointRows rows(/*family=*/0, 5, 11);
  const at::Tensor exact = PredictJointly(rows, {}, /*replays=*/false);
  const Layout layout = {.mesh = {.sequence = 4}, .wire = Wire::kInt8};
  const at::Tensor coarse = PredictJointly(rows, layout, /*replays=*/false);
  EXPECT_TRUE(IsClose(coarse, exact, 0.01));
  EXPECT_FALSE(IsClose(coarse, exact));
  EXPECT_TRUE(IsClose(PredictJointly(rows, layout, /*replays=*/true), coarse));
}

// A graph keeps its stale cache after its rows have gone, for the next rows that fit it.
TEST(JointLayouts, DisplacedPatchesServePromptsOfOtherLengthsInTurn) {
  const std::vector<JointRows> prompts = {JointRows(/*family=*/2, 4, 6), JointRows(2, 7, 6)};
  const Layout layout = {.mesh = {.patch = 2}, .patch_mode = PatchMode::kStaleGn};
  const comm::Connector connect = comm::InProcessConnector();
  nn::Tensors predictions;
  RunOnThreads(layout.mesh.size(), [&](int rank) {
    const c10::InferenceMode as_in_a_worker;
    DenoiserRank own(prompts[0].network, layout, rank, InLaunchOrder(connect), /*replays=*/true);
    parallel::SplitDenoiser& split = own.split;
    for (const JointRows& given : prompts) {
      parallel::Row row = {.conditioning = given.network.conditioning,
                           .timestep = at::full({1}, 700.0),
                           .input = given.inputs[0]};
      split.denoiser().Admit(row, [&] { return given.conditioning[0]; });
      const std::vector<parallel::Row*> batch = {&row};
      const at::Tensor prediction = split.denoiser().Start({batch, given.extent}, 1)();
      if (rank == 0) predictions.push_back(prediction);
    }
  });
  for (size_t i = 0; i < prompts.size(); ++i) {
    const at::Tensor alone = PredictJointly(prompts[i], {}, /*replays=*/false);
    EXPECT_TRUE(IsClose(predictions.at(i), alone.narrow(0, 0, 1))) << i;
  }
}

TEST(JointLayouts, NaivePatchesAreRefused) {
  const Layout naive = {.mesh = {.patch = 2}, .patch_mode = PatchMode::kNaive};
  EXPECT_THAT(naive.CheckNetwork(SmallJointTransformer(0)).ToString(),
              ::testing::HasSubstr("or sequence in place of patch"));
  EXPECT_TRUE(naive.CheckNetwork(Postcard().denoiser).ok());
}

}  // namespace
}  // namespace tessera::testing
