// The planner's figures against the peaks that a rank's allocator counts.
#include "common/topology/planner/memory.h"

#include <unistd.h>

#include <cmath>

#include <absl/strings/str_cat.h>
#include <c10/util/ScopeExit.h>
#include <gtest/gtest.h>

#include "common/base/blocking_queue.h"
#include "tests/support/files.h"
#include "tests/support/transformer_folder.h"
#include "worker/engine/counting_allocator.h"
#include "worker/engine/engine.h"
#include "worker/engine/host_memory.h"
#include "worker/engine/sample_spec.h"
#include "worker/engine/stage_shape.h"

namespace tessera::testing {
namespace {

class MemoryReports final : public engine::Reporter {
 public:
  void OnCheck(const std::string& /*form*/) override {}
  void OnPlanDone(const engine::PlanDone& report) override { shares_.Push(report.memory_share); }
  void OnImage(engine::EncodedImage /*image*/) override {}
  void OnPiece(const worker::v1::Piece& /*piece*/) override {}
  void OnFailure(const absl::Status& /*status*/) override { shares_.Push(0); }

  double NextShare() { return shares_.Pop().value_or(0); }

 private:
  BlockingQueue<double> shares_;
};

struct MemoryCase {
  Layout layout;
  int rank = 0;  // The fullest of its stage.
  Extent size = {384, 320};
  int64_t max_memory_bytes = 0;
  bool has_image = false;
  ModelFiles files = {.model = kPostcard};
  std::optional<int> frames;
  int cache_interval = 1;
  float cache_threshold = 0;
  std::vector<Extent> references;
};

struct Peaks {
  planner::MemoryPlan planned;
  int64_t admission = 0;
  int64_t step = 0;
  int64_t ending = 0;  // The last step and the decoding.
};

Peaks PeaksOf(const MemoryCase& given) {
  const auto unlimit = c10::make_scope_exit([] { engine::CountCpuTensors(0); });
  MemoryReports reports;
  const auto rank = engine::Engine::Create({.rank = given.rank,
                                            .files = given.files,
                                            .layout = given.layout,
                                            .max_memory_bytes = given.max_memory_bytes,
                                            .has_no_peers = true},
                                           reports)
                        .value();
  // So that a pipeline's sends pile up, and displaced bands leave their warm-up.
  const int steps = given.layout.mesh.pipeline > 1 || given.layout.is_displaced() ? 3 : 2;
  const auto spec = std::make_shared<JobSpec>(
      engine::SampleSpec(rank->model_info(), {steps, given.size, given.frames}));
  v1::GenerateRequest& request = *spec->mutable_generate();
  request.set_cache_interval(given.cache_interval);
  request.set_cache_threshold(given.cache_threshold);
  // The planner counts on the longest.
  request.set_prompt(std::string(2000, '7'));
  request.set_negative_prompt(request.prompt());
  const std::string rgb(3 * given.size.pixels(), 0);
  if (given.has_image) request.set_image(rgb);
  for (const Extent size : given.references) {
    request.add_references(std::string(3 * size.pixels(), 0));
    worker::v1::Size& given_size = *spec->add_reference_sizes();
    given_size.set_height(static_cast<int32_t>(size.height));
    given_size.set_width(static_cast<int32_t>(size.width));
  }
  for (const auto& [name, folder] : given.files.controlnets) {
    v1::Control& control = *request.add_controls();
    control.set_name(name);
    control.set_image(rgb);
    control.set_end(1);
  }

  const planner::StageShape& stage = *rank->stage_shape();
  const auto run = [&](const engine::Plan& plan) -> int64_t {
    const absl::Status status = rank->Run(plan);
    EXPECT_TRUE(status.ok()) << status;
    if (!status.ok()) return 0;
    return std::llround(reports.NextShare() * static_cast<double>(stage.room_bytes));
  };
  Peaks peaks = {planner::PlanMemory(stage, given.layout, ShapeOf(*spec))};
  peaks.admission = run({.admissions = {{1, spec}}});
  for (int step = 1; step < steps; ++step)
    peaks.step = std::max(peaks.step, run({.micro_batches = {{1}}}));
  peaks.ending = run({.micro_batches = {{1}}});
  return peaks;
}

planner::MemoryPlan ExpectPlannedPeaks(const MemoryCase& given) {
  SCOPED_TRACE(absl::StrCat(given.layout.mesh.ToString(), ", rank ", given.rank, ", ",
                            given.size.width, "x", given.size.height));
  const auto [planned, admission, step, ending] = PeaksOf(given);
  const auto expect = [](const char* phase, int64_t figure, int64_t measured) {
    constexpr int64_t kFixedBytes = 4'000'000;
    EXPECT_GE(figure, measured) << phase;
    EXPECT_LE(figure, measured + measured / 4 + kFixedBytes) << phase;
  };
  expect("admission", planned.admission_bytes, admission);
  expect("step", planned.step_bytes, step);
  expect("ending", std::max(planned.step_bytes, planned.decoding_bytes), ending);
  return planned;
}

TEST(PlannedMemory, IsThePeakOfOneDevice) {
  ExpectPlannedPeaks({.size = {72, 200}});
  ExpectPlannedPeaks({.size = {512, 512}, .cache_interval = 2});
  const planner::MemoryPlan plan = ExpectPlannedPeaks({.size = {512, 512}, .has_image = true});
  EXPECT_EQ(plan.encoder_tile_values, kUntiled);
  EXPECT_EQ(plan.decoder_tile_values, kUntiled);
}

TEST(PlannedMemory, IsThePeakOfTiles) {
  const planner::MemoryPlan plan =
      ExpectPlannedPeaks({.size = {512, 384}, .max_memory_bytes = 45'000'000, .has_image = true});
  EXPECT_LT(plan.encoder_tile_values, kUntiled);
  EXPECT_LT(plan.decoder_tile_values, kUntiled);
}

TEST(PlannedMemory, IsThePeakOfEachLayout) {
  // A rank that is alone packs no transfers, so only a codec has the stale cache's second copy.
  const Layout displaced = {.mesh = {.patch = 2},
                            .patch_mode = PatchMode::kStaleGn,
                            .warmup_steps = 0,
                            .wire = kWires.at("int4")};
  for (const auto& [layout, rank] :
       {std::pair(Layout{.mesh = {.cfg = 2}, .shard_weights = true}, 0),
        {{.mesh = {.pipeline = 2}}, 0},
        {{.mesh = {.pipeline = 2}}, 1},
        {{.mesh = {.tensor = 2}}, 0},
        {{.mesh = {.patch = 3}}, 2},
        {{.mesh = {.sequence = 2}}, 0},
        {displaced, 0}}) {
    ExpectPlannedPeaks({.layout = layout, .rank = rank});
  }
}

TEST(PlannedMemory, IsThePeakWithControlNets) {
  const ScratchFolder control;
  WriteFile(control / "config.json", ReadFile(kPostcard / "unet/config.json"));
  ReplaceInFile(control / "config.json", "UNet2DConditionModel", "ControlNetModel");
  ExpectPlannedPeaks({.files = {.model = kPostcard,
                                .controlnets = {{"a", control.path()}, {"b", control.path()}},
                                .random_weights = true}});
}

TEST(PlannedMemory, IsThePeakOfFluxInEachLayout) {
  const TransformerFolder model("FluxPipeline");
  model.Write("transformer/config.json",
              R"({"num_layers": 2, "num_single_layers": 2, "num_attention_heads": 3,
                  "in_channels": 16, "joint_attention_dim": 8, "pooled_projection_dim": 32})");
  model.AddClip();
  model.AddT5("_2");
  model.AddImageVae("AutoencoderKL");
  const Layout displaced = {.mesh = {.patch = 2},
                            .patch_mode = PatchMode::kStaleGn,
                            .warmup_steps = 0,
                            .wire = Wire::kInt4};
  for (const auto& [layout, rank] : {std::pair(Layout(), 0),
                                     {{.mesh = {.sequence = 2}}, 0},
                                     {{.mesh = {.tensor = 2}}, 0},
                                     {{.mesh = {.pipeline = 2}}, 1},
                                     {displaced, 0}}) {
    ExpectPlannedPeaks({.layout = layout, .rank = rank, .files = model.files()});
  }
}

TEST(PlannedMemory, IsThePeakOfZImage) {
  const TransformerFolder model("ZImagePipeline");
  model.Write("transformer/config.json",
              R"({"n_layers": 2, "n_refiner_layers": 1, "n_heads": 3, "dim": 384,
                  "in_channels": 4, "cap_feat_dim": 32})");
  model.AddQwen();
  model.AddImageVae("AutoencoderKL");
  ExpectPlannedPeaks({.has_image = true, .files = model.files()});
  ExpectPlannedPeaks({.layout = {.mesh = {.sequence = 2}}, .files = model.files()});
}

TEST(PlannedMemory, IsThePeakWithReferenceImages) {
  const TransformerFolder model("Flux2KleinPipeline");
  model.Write("transformer/config.json",
              R"({"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2,
                  "in_channels": 16, "joint_attention_dim": 96, "guidance_embeds": false})");
  model.AddQwen();
  model.AddImageVae("AutoencoderKLFlux2");
  ExpectPlannedPeaks(
      {.size = {128, 128}, .files = model.files(), .references = {{384, 512}, {256, 128}}});
}

TEST(PlannedMemory, IsThePeakOfAVideoWholeAndInTiles) {
  const TransformerFolder model("LTXPipeline");
  model.Write(
      "transformer/config.json",
      R"({"num_layers": 2, "num_attention_heads": 4, "attention_head_dim": 64, "in_channels": 16,
            "out_channels": 16, "cross_attention_dim": 256, "caption_channels": 8})");
  model.Write("vae/config.json",
              R"({"latent_channels": 16, "decoder_block_out_channels": [16, 32, 64, 64],
            "decoder_layers_per_block": [2, 1, 1, 1, 1]})");
  model.AddT5("");
  MemoryCase video = {.size = {256, 192}, .files = model.files(), .frames = 49};
  EXPECT_EQ(ExpectPlannedPeaks(video).decoder_tile_values, kVideoTileValues);
  MemoryCase cached = video;
  cached.cache_threshold = 1e-6F;  // No step skips, which takes most.
  ExpectPlannedPeaks(cached);
  video.max_memory_bytes = 50'000'000;
  EXPECT_LT(ExpectPlannedPeaks(video).decoder_tile_values, kVideoTileValues);
}

TEST(HostMemory, IsTheLowestLimitOfTheCgroupsAboveTheProcess) {
  const auto with = [](const std::string& groups, const std::map<std::string, std::string>& files) {
    const ScratchFolder root;
    std::filesystem::create_directories(root / "proc/self");
    WriteFile(root / "proc/self/cgroup", groups);
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories((root / "sys/fs/cgroup" / name).parent_path());
      WriteFile(root / "sys/fs/cgroup" / name, text);
    }
    return engine::HostMemoryBytes(root.path());
  };
  EXPECT_EQ(with("0::/\n", {{"memory.max", "1000\n"}}), 1000);
  EXPECT_EQ(
      with("0::/job/step\n", {{"job/memory.max", "2000\n"}, {"job/step/memory.max", "max\n"}}),
      2000);
  EXPECT_EQ(
      with("5:cpu:/a\n4:memory:/docker/id\n0::/\n", {{"memory/memory.limit_in_bytes", "3000"}}),
      3000);
  EXPECT_EQ(with("0::/\n", {{"memory.max", "max\n"}}),
            sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

}  // namespace
}  // namespace tessera::testing
