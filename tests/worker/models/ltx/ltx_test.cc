// What must hold of LTX-Video however it is split. tests/models compares it with diffusers.
#include <algorithm>
#include <atomic>

#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "tests/worker/parallel/denoiser_rank.h"
#include "worker/models/ltx/ltx_transformer.h"
#include "worker/models/ltx/ltx_vae.h"
#include "worker/parallel/meta_counter.h"
#include "worker/parallel/split_decoder.h"
#include "worker/parallel/split_denoiser.h"
#include "worker/tasks/samplers/flow.h"

namespace tessera::testing {
namespace {

const ValueShape kLtxLatent = {8, 5, 3};

weights::Config LtxConfig(const char* json) { return weights::Config::Parse("config.json", json); }

nn::Network Measured(nn::Network network) {
  nn::Measure(network, weights::Checkpoint::Random());
  return network;
}

nn::Network SmallLtxTransformer() {
  return Measured(models::DescribeLtxTransformer(LtxConfig(
      R"({"num_layers": 2, "num_attention_heads": 4, "attention_head_dim": 8, "in_channels": 8,
          "out_channels": 8, "cross_attention_dim": 32, "caption_channels": 6})")));
}

// Two steps of two videos of 18 tokens that differ in shape, frame rate and length of text. Expects
// the costs that the planner gives.
at::Tensor PredictVideos(const Layout& layout, bool replays = false) {
  const nn::Network network = SmallLtxTransformer();
  const nn::Network no_decoder;
  parallel::MetaCounter counter(network, no_decoder);
  const Extent tokens = {18, 1};
  at::manual_seed(0);
  const at::Tensor inputs = at::randn({2, 1, tokens.height, 1, 8});
  const at::Tensor contexts = at::randn({2, 1, models::kLtxTextTokens, 6});
  const std::vector<nn::Conditioning> conditioning = {
      models::LtxConditioning(contexts[0], 5, {64, 96}, kLtxLatent, 25),
      models::LtxConditioning(contexts[1], 128, {96, 96}, kLtxLatent, 8)};
  std::vector<planner::RankCounts> counts(layout.mesh.size());
  for (int rank = 0; rank < layout.mesh.size(); ++rank)
    counts[rank] = counter.CountDenoiser(layout, layout.mesh.Locate(rank), {tokens});
  const comm::Connector connect = comm::InProcessConnector();
  std::vector<std::atomic<int64_t>> sent(2);
  at::Tensor prediction;
  RunOnThreads(layout.mesh.size(), [&](int rank) {
    DenoiserRank part(network, layout, rank, connect, replays);
    auto& [links, device, graphs, split] = part;
    EXPECT_EQ(split.weight_bytes(), counts[rank].weight_bytes);
    std::vector<parallel::Row> rows(2);
    const std::vector<parallel::Row*> batch = {rows.data(), &rows[1]};
    for (const int i : {0, 1}) {
      rows[i] = {.cfg_branch = i,
                 .conditioning = network.conditioning,
                 .timestep = at::full({1}, 700.0),
                 .input = inputs[i]};
      split.denoiser().Admit(rows[i], [&] { return conditioning[i]; });
    }
    links.TakeTraffic();
    for (const int step : {0, 1}) {
      rows[0].step = rows[1].step = step;
      const parallel::Prediction result =
          split.denoiser().Start({batch, tokens}, layout.micro_batch_count());
      const at::Tensor own = split.pipeline().is_first() ? result() : at::Tensor();
      if (rank == 0) prediction = own;
      for (const auto& [mode, traffic] : links.TakeTraffic()) {
        for (const auto& [kind, volume] : traffic) sent[step] += volume.bytes;
      }
    }
  });
  for (const planner::RankCounts& own : counts) {
    sent[0] -= own.first_step.bytes();
    sent[1] -= own.later_step.bytes();
  }
  EXPECT_EQ(sent[0], 0);
  EXPECT_EQ(sent[1], 0);
  return prediction;
}

// Notes where each attention's operands lie, in bytes from their allocation's start.
class AlignmentProbe final : public nn::LayerFactory {
 public:
  std::unique_ptr<nn::Attention> MakeAttention(const nn::Attention::Spec& /*spec*/) const override {
    return std::make_unique<Probe>(offsets);
  }

  mutable std::vector<int64_t> offsets;

 private:
  struct Probe final : nn::Attention {
    explicit Probe(std::vector<int64_t>& offsets) : offsets(offsets) {}
    at::Tensor Forward(const at::Tensor& query, const at::Tensor& key_value,
                       const at::Tensor& /*key_bias*/, nn::Step& /*step*/) const override {
      for (const at::Tensor& rows : {query, key_value}) {
        for (const at::Tensor& row : rows.unbind())
          offsets.push_back(row.storage_offset() * row.element_size());
      }
      return query;
    }

    std::vector<int64_t>& offsets;
  };
};

TEST(LtxTransformer, AttentionsOperandsAreAlignedAsAGpuNeeds) {
  const nn::Network network = SmallLtxTransformer();
  const AlignmentProbe probe;
  const at::TensorOptions options = at::kBFloat16;
  nn::Stage stage(network, network.all(), probe, {weights::Checkpoint::Random(), options});
  const nn::ContextCache one = stage.Precompute(models::LtxConditioning(
      at::zeros({1, models::kLtxTextTokens, 6}, options), 5, {64, 96}, kLtxLatent, 25));
  nn::Tensors two;
  for (const at::Tensor& buffer : one.buffers()) two.push_back(at::cat({buffer, buffer}));
  EXPECT_EQ(one.OfEmbedder().at("geometry").scalar_type(), at::kFloat);
  nn::Step step = {.extent = {18, 1}};
  stage.Forward(network.all(), {at::zeros({2, 18, 1, 8}, options)}, at::ones({2}),
                one.WithBuffers(two), step);
  EXPECT_EQ(probe.offsets.size(), 16);
  for (const int64_t offset : probe.offsets) EXPECT_EQ(offset % 16, 0) << offset;
}

TEST(LtxTransformer, EveryLayoutEqualsOneDeviceAndCostsWhatThePlannerSays) {
  const at::Tensor expected = PredictVideos({});
  // The input stays the same, so that stale keys and values are exact too.
  for (const Layout& layout : std::vector<Layout>{
           {.mesh = {.tensor = 3}},
           {.mesh = {.tensor = 5}},
           {.mesh = {.pipeline = 2, .tensor = 2}, .tensor_scope = TensorScope::kFeedForward},
           {.mesh = {.pipeline = 4}},
           {.mesh = {.sequence = 5}},
           {.mesh = {.pipeline = 2, .sequence = 2, .tensor = 3}},
           {.mesh = {.cfg = 2, .sequence = 3}, .shard_weights = true},
           {.mesh = {.patch = 4}, .patch_mode = PatchMode::kStaleGn, .warmup_steps = 0},
           {.mesh = {.cfg = 2, .patch = 2},
           .patch_mode = PatchMode::kFullSync,
           .shard_weights = true}}) {
    SCOPED_TRACE(layout.mesh.ToString());
    for (const bool replays : {false, true})
      EXPECT_TRUE(IsClose(PredictVideos(layout, replays), expected));
  }
  const at::Tensor coarse = PredictVideos({.mesh = {.pipeline = 2, .patch = 2},
                                           .patch_mode = PatchMode::kStaleGn,
                                           .warmup_steps = 0,
                                           .wire = Wire::kInt8});
  EXPECT_TRUE(IsClose(coarse, expected, 0.02));
  EXPECT_FALSE(IsClose(coarse, expected));
}

TEST(LtxTransformer, HasThePublishedSize) {
  EXPECT_EQ(Measured(models::DescribeLtxTransformer(LtxConfig("{}"))).parameters(), 1'923'385'472);
}

// In the pieces that came out.
nn::Tensors DecodeVideo(const at::Tensor& latents, int ranks, int64_t piece_values) {
  const nn::Network network =
      models::DescribeLtxVae(
          LtxConfig(
              R"({"latent_channels": 8, "decoder_block_out_channels": [4, 4, 8, 8], "decoder_layers_per_block": [1, 1, 1, 1, 2]})"))
          .decoder;
  const Mesh mesh = {.patch = ranks};
  const comm::Connector connect = comm::InProcessConnector();
  nn::Tensors pieces;
  RunOnThreads(ranks, [&](int rank) {
    parallel::Links links(mesh, mesh.Locate(rank), connect, nullptr);
    parallel::SplitDecoder decoder(network, {weights::Checkpoint::Random(), at::kFloat}, links);
    for (int turn = 0; turn < ranks; ++turn) {
      decoder.Decode(
          latents,
          [&](const at::Tensor& frames) {
            if (turn == 0) pieces.push_back(frames);
          },
          piece_values);
    }
  });
  return pieces;
}

TEST(LtxVae, MakesTheSameFramesInAnyPiecesAndBands) {
  for (const int64_t frames : {1, 2, 4}) {
    const at::Tensor latents = 50 * at::randn({frames, 2, 1, 8});
    const nn::Tensors whole = DecodeVideo(latents, 1, int64_t{1} << 40);
    ASSERT_EQ(whole.size(), 1);
    EXPECT_EQ(whole[0].sizes().vec(), std::vector<int64_t>({8 * frames - 7, 64, 32, 3}));
    // The third rank has no band.
    for (const auto& [ranks, piece_values] : {std::pair(1, 1), {1, 2000}, {3, 2000}}) {
      const nn::Tensors pieces = DecodeVideo(latents, ranks, piece_values);
      EXPECT_EQ(pieces.size(), 8 * frames - 7);
      EXPECT_TRUE(IsClose(at::cat(pieces), whole[0])) << frames << " frames, " << ranks << " ranks";
    }
  }
}

TEST(FlowSchedule, FallsFromPureNoiseForAnyStepsAndLength) {
  const tasks::FlowSchedule schedule(LtxConfig(
      R"({"use_dynamic_shifting": true, "base_image_seq_len": 1024, "base_shift": 0.95, "max_shift": 2.05, "shift_terminal": 0.1})"));
  for (const int steps : {1, 3, 9, 27, 1000}) {
    for (const int64_t tokens : {1, 7392, 262'144}) {
      const std::vector<float> timesteps = schedule.Make(steps, tokens)->timesteps();
      ASSERT_EQ(timesteps.size(), steps);
      EXPECT_EQ(timesteps.front(), 1000);
      EXPECT_FLOAT_EQ(timesteps.back(), steps == 1 ? 1000 : 100);
      EXPECT_TRUE(std::is_sorted(timesteps.rbegin(), timesteps.rend()));
    }
  }
}

}  // namespace
}  // namespace tessera::testing
