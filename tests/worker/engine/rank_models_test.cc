#include "worker/engine/rank_models.h"

#include <chrono>
#include <future>
#include <thread>

#include <gmock/gmock.h>

#include "common/launch/store.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "tests/worker/engine/no_reports.h"
#include "worker/engine/counting_allocator.h"
#include "worker/engine/sample_spec.h"
#include "worker/weights/safetensors_writer.h"

namespace tessera::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kShelfSteps = 3;
constexpr char kShelfUnet[] = "unet/diffusion_pytorch_model.safetensors";
enum ShelfModel : uint8_t { kBase, kTuned, kTwin, kOtherNetwork };

// A CPU whose graphs run their work again, on the tensors of the recording.
class RecordingCpu final : public engine::Device {
 public:
  at::Device id() const override { return at::kCPU; }
  engine::MarkerPtr Mark() override { return cpu_->Mark(); }
  engine::Memory memory() const override { return cpu_->memory(); }
  comm::Connector Connect(const comm::Rendezvous& rendezvous) const override {
    return cpu_->Connect(rendezvous);
  }
  engine::Recorder recorder() override {
    return [this](const auto& warm_up, const std::function<void()>& work, engine::ScratchPool&) {
      warm_up();
      ++recordings;
      return work;
    };
  }
  void ReleaseCaches() override { cpu_->ReleaseCaches(); }

  int recordings = 0;

 protected:
  int64_t AvailableBytes() const override { return int64_t{1} << 30; }
  int64_t TakePeakBytes() override { return 0; }

 private:
  std::unique_ptr<engine::Device> cpu_ = engine::OpenCpu();
};

// Beside the built-in model: a fine-tune of its UNet, a copy, and one with the same weights in
// another network.
class Shelf {
 public:
  Shelf() {
    for (const char* name : {"tuned", "twin", "other"})
      std::filesystem::copy(kPostcard, folder_ / name, std::filesystem::copy_options::recursive);
    std::string bytes = ReadFile(kPostcard / kShelfUnet);
    std::fill(bytes.end() - 100'000, bytes.end(), 0);
    WriteFile(folder_ / "tuned" / kShelfUnet, bytes);
    ReplaceInFile(folder_ / "other/unet/config.json", "1e-05", "0.1");
    const std::string layer = "unet.down_blocks.1.attentions.0.transformer_blocks.0.attn1.to_v";
    std::filesystem::create_directory(folder_ / "loras");
    weights::WriteSafetensors(folder_ / "loras/style.safetensors",
                              {{layer + ".lora_A.weight", at::arange(64.0).sin().view({1, 64})},
                               {layer + ".lora_B.weight", at::arange(64.0).cos().view({64, 1})}},
                              {});
  }

  std::filesystem::path operator/(const std::string& name) const { return folder_ / name; }
  ModelFiles All() const {
    return {.model = kPostcard, .lora_dir = folder_ / "loras", .model_dir = folder_.path()};
  }
  ModelFiles Only(const std::string& name) const {
    return {.model = folder_ / name, .lora_dir = folder_ / "loras"};
  }

 private:
  ScratchFolder folder_;
};

// It merges LoRAs into spare weights, as with the fused kernels.
struct ShelfRank {
  explicit ShelfRank(const engine::Setup& setup)
      : teams(setup, device, timeline, reports),
        models(
            setup, tasks::OpenModel(setup.files), teams,
            {.has_fused_kernels = true,
             .sinks = {.frames = [this](const engine::Frames& frames) { image = frames.rgb; }}}) {}

  void Admit(engine::ModelId model, engine::JobId job, bool has_lora = false) {
    JobSpec spec = engine::SampleSpec(models.description().info,
                                      {.steps = kShelfSteps, .size = Extent{64, 48}});
    if (has_lora) {
      v1::Lora& lora = *spec.mutable_generate()->add_loras();
      lora.set_name("style");
      lora.set_scale(1);
    }
    const auto issued =
        models.Issue({.admissions = {{job, std::make_shared<JobSpec>(spec)}}, .model = model});
    EXPECT_THAT(issued->report.refusals, ::testing::IsEmpty());
  }

  // Returns whether the model had to come to the device. Any job's number will do.
  bool Step(engine::ModelId model, engine::JobId job) {
    return models.Issue({.micro_batches = {{job}}, .model = model})->swap_end != nullptr;
  }

  at::Tensor TakeImage() { return std::exchange(image, {}); }

  at::Tensor ImageOf(engine::ModelId model, bool has_lora = false) {
    Admit(model, 1, has_lora);
    for (int step = 0; step < kShelfSteps; ++step) Step(model, 1);
    return TakeImage();
  }

  // For the other ranks of the stage.
  void Await() { teams.LeastOf(0); }

  c10::InferenceMode no_autograd;
  at::Tensor image;
  NoReports reports;
  RecordingCpu device;
  engine::MarkerTimeline timeline{device};
  engine::RankTeams teams;
  engine::RankModels models;
};

TEST(RankModels, ASwapBetweenFineTunesRecordsNoGraphAndGivesEachItsOwnImage) {
  const Shelf shelf;
  const at::Tensor base = ShelfRank({.files = shelf.Only("twin")}).ImageOf(0);
  const at::Tensor tuned = ShelfRank({.files = shelf.Only("tuned")}).ImageOf(0);
  ASSERT_FALSE(base.equal(tuned));

  ShelfRank rank({.files = shelf.All()});
  EXPECT_TRUE(rank.ImageOf(kBase).equal(base));
  const int recordings = rank.device.recordings;
  EXPECT_GT(recordings, 0);
  const int64_t bytes = rank.models.usage().weight_bytes;
  rank.models.Read(kTuned, "tuned");
  WriteFile(shelf / "tuned" / kShelfUnet, "no longer a model");

  rank.Admit(kBase, 1);
  rank.Admit(kTuned, 2);
  for (int step = 0; step < kShelfSteps; ++step) {
    EXPECT_TRUE(rank.Step(kBase, 1));
    if (step + 1 == kShelfSteps) {
      EXPECT_TRUE(rank.TakeImage().equal(base));
    }
    EXPECT_TRUE(rank.Step(kTuned, 2));
  }
  EXPECT_TRUE(rank.TakeImage().equal(tuned));
  EXPECT_EQ(rank.device.recordings, recordings);
  EXPECT_EQ(rank.models.usage().weight_bytes, bytes);
  EXPECT_THAT(rank.models.usage().resident_models, ElementsAre(kTuned));
}

TEST(RankModels, IdenticalPartsAreHeldOnce) {
  const Shelf shelf;
  ModelFiles files = shelf.All();
  files.lora_dir.clear();
  ShelfRank rank({.files = files});
  const int64_t bytes = rank.models.usage().weight_bytes;
  rank.models.Read(kTwin, "twin");
  EXPECT_FALSE(rank.Step(kTwin, 1));
  EXPECT_EQ(rank.models.usage().weight_bytes, bytes);

  const engine::ModelDescription other = rank.models.Read(kOtherNetwork, "other");
  EXPECT_TRUE(rank.Step(kOtherNetwork, 1));
  EXPECT_THAT(rank.models.usage().resident_models, ElementsAre(kBase, kTwin, kOtherNetwork));
  const engine::WeightStore::Placement& own = rank.models.Find(kOtherNetwork)->placement();
  const engine::WeightStore::Placement& of_base = rank.models.Find(kBase)->placement();
  ASSERT_EQ(own.size(), of_base.size());
  for (size_t part = 0; part < own.size(); ++part) {
    EXPECT_EQ(own[part].block, of_base[part].block);
    EXPECT_EQ(own[part].region == of_base[part].region, /*is not the UNet=*/part > 0);
  }
  EXPECT_EQ(rank.models.usage().weight_bytes, bytes + engine::WeightStore::BytesOf({own[0]}));
  EXPECT_EQ(other.host_bytes, engine::WeightStore::HostBytesOf(own));
  EXPECT_EQ(other.stage_shape->room_bytes, rank.models.Open("other").stage_shape->room_bytes);

  rank.models.Drop(kOtherNetwork);
  EXPECT_EQ(rank.models.usage().weight_bytes, bytes);
}

TEST(RankModels, GraphsAndMergedLorasAreRightAfterAnEviction) {
  const Shelf shelf;
  const at::Tensor base = ShelfRank({.files = shelf.Only("twin")}).ImageOf(0, /*has_lora=*/true);
  const at::Tensor tuned = ShelfRank({.files = shelf.Only("tuned")}).ImageOf(0, /*has_lora=*/true);
  const at::Tensor other = ShelfRank({.files = shelf.Only("other")}).ImageOf(0);

  ShelfRank rank({.files = shelf.All(), .weight_memory_bytes = 1});
  rank.models.Read(kTuned, "tuned");
  rank.models.Read(kOtherNetwork, "other");
  EXPECT_FALSE(rank.ImageOf(kBase).equal(base));
  EXPECT_TRUE(rank.ImageOf(kBase, /*has_lora=*/true).equal(base));
  EXPECT_TRUE(rank.ImageOf(kOtherNetwork).equal(other));
  EXPECT_THAT(rank.models.usage().resident_models, ElementsAre(kOtherNetwork));
  const int recordings = rank.device.recordings;
  EXPECT_TRUE(rank.ImageOf(kBase, /*has_lora=*/true).equal(base));
  EXPECT_EQ(rank.device.recordings, recordings);
  EXPECT_TRUE(rank.ImageOf(kTuned, /*has_lora=*/true).equal(tuned));
}

TEST(RankModels, MemoryIsFlatOverSwapsAndDrops) {
  const Shelf shelf;
  ShelfRank rank({.files = shelf.All(), .weight_memory_bytes = 1});
  rank.models.Read(kOtherNetwork, "other");
  const auto resident_after = [&](int reads) {
    for (int read = 0; read < reads; ++read) {
      rank.models.Read(kTuned, "tuned");
      for (int swap = 0; swap < 17; ++swap) {
        EXPECT_TRUE(rank.Step(kTuned, 1));
        EXPECT_TRUE(rank.Step(kOtherNetwork, 1));
      }
      rank.models.Drop(kTuned);
    }
    rank.device.ReleaseCaches();
    return rank.device.memory().reserved_bytes;
  };
  const int64_t resident = resident_after(1);
  const int64_t tensors = engine::CpuTensorBytes();
  EXPECT_LT(resident_after(6), resident + rank.models.description().host_bytes / 4);
  EXPECT_EQ(engine::CpuTensorBytes(), tensors);
}

TEST(RankModels, ADamagedModelLeavesNothingBehind) {
  const Shelf shelf;
  std::filesystem::resize_file(shelf / "tuned" / kShelfUnet, 1 << 20);
  ShelfRank rank({.files = shelf.All()});
  const at::Tensor before = rank.ImageOf(kBase);
  EXPECT_THAT([&] { rank.models.Read(kTuned, "tuned"); },
              ::testing::ThrowsMessage<std::exception>(HasSubstr("is truncated")));
  EXPECT_EQ(rank.models.Find(kTuned), nullptr);
  EXPECT_EQ(rank.models.Drop(kTuned), nullptr);
  EXPECT_TRUE(rank.ImageOf(kBase).equal(before));

  const engine::Setup setup = {.files = shelf.Only("twin")};
  EXPECT_THAT([&] { engine::FitModel(setup, tasks::OpenModel(setup.files), at::kCPU, false, 1e6); },
              ::testing::ThrowsMessage<std::invalid_argument>(HasSubstr("weights take")));
}

TEST(RankModels, EveryFormOfTheWeightsComesBackFromTheHost) {
  const Shelf shelf;
  const auto image_of = [&](engine::Setup setup, bool has_several) {
    Store store(
        [&store](const std::string& key, const std::string& value) { store.Deliver(key, value); });
    setup.rendezvous.store = &store;
    setup.files = has_several ? shelf.All() : shelf.Only("tuned");
    setup.weight_memory_bytes = 1;
    std::vector<at::Tensor> images(setup.layout.mesh.size());
    RunOnThreads(setup.layout.mesh.size(), [&](int number) {
      engine::Setup own = setup;
      own.rank = number;
      ShelfRank rank(own);
      if (has_several) rank.models.Read(kTuned, "tuned");
      images[number] = rank.ImageOf(has_several ? kTuned : kBase);
      rank.Await();
    });
    return *std::ranges::find_if(images, &at::Tensor::defined);
  };
  for (const engine::Setup& setup : std::vector<engine::Setup>{
           {.quantize = Quantize::kFp8, .text_encoders = TextEncoders::kHost},
           {.layout = {.mesh = {.tensor = 2}}},
           {.layout = {.mesh = {.cfg = 2}, .shard_weights = true}},
           {.layout = {.mesh = {.patch = 2}, .elastic = true}}}) {
    EXPECT_TRUE(image_of(setup, true).equal(image_of(setup, false)))
        << setup.layout.mesh.ToString();
  }
}

TEST(RankModels, ARemovalNeedsNeitherTheDefaultModelNorATeamThatRunsIt) {
  const Shelf shelf;
  std::filesystem::copy(kTestData / "text/gpt2", shelf / "text");
  WriteFile(shelf / "text/config.json",
            R"({"model_type": "gpt2", "vocab_size": 2000, "n_positions": 16, "n_embd": 16,
                "n_layer": 1, "n_head": 2, "activation_function": "gelu"})");
  Store store(
      [&store](const std::string& key, const std::string& value) { store.Deliver(key, value); });
  RunOnThreads(2, [&](int number) {
    ShelfRank rank({.rank = number,
                    .files = {.model = shelf / "text",
                              .random_weights = true,
                              .other_models = {{"images", kPostcard}}},
                    .layout = {.mesh = {.patch = 2}, .elastic = true},
                    .rendezvous = {&store},
                    .weight_memory_bytes = 1});
    const engine::ModelDescription images = rank.models.Read(1, "images");
    const auto spec = std::make_shared<JobSpec>(engine::SampleSpec(images.info, {.steps = 2}));
    rank.models.Issue({.admissions = {{1, spec}}, .model = 1});
    EXPECT_TRUE(rank.teams.all().front().has_jobs());

    const auto issued = rank.models.Issue({.sequence = 7, .removals = {1}});
    EXPECT_EQ(issued->report.sequence, 7);
    EXPECT_EQ(issued->swap_end, nullptr);
    EXPECT_THAT(rank.models.usage().resident_models, ElementsAre(1));
    EXPECT_FALSE(rank.teams.all().front().has_jobs());
    rank.Await();
  });
}

TEST(RankModels, ARankMayLoadForLongerThanATransferMayTake) {
  Store store(
      [&store](const std::string& key, const std::string& value) { store.Deliver(key, value); });
  NoReports reports;
  std::vector<std::unique_ptr<engine::Engine>> ranks(2);
  RunOnThreads(2, [&](int rank) {
    // An elastic pair allows a transfer four times this.
    constexpr std::chrono::milliseconds kTimeout(500);
    const auto slow_down = [&](tasks::ModelSpec& model) {
      model.load_task = [&, load = model.load_task](const auto& options, const auto&... rest) {
        if (rank == 1 && !options.device().is_meta()) std::this_thread::sleep_for(6 * kTimeout);
        return load(options, rest...);
      };
    };
    auto created =
        engine::Engine::Create({.rank = rank,
                                .files = {kPostcard},
                                .layout = {.mesh = {.patch = 2}, .elastic = true},
                                .rendezvous = {.store = &store, .transfer_timeout = kTimeout}},
                               reports, slow_down);
    ASSERT_EQ(created.status(), absl::OkStatus());
    ranks[rank] = *std::move(created);
  });
}

TEST(RankModels, LorasAreHeldForTheModelThatIsNamed) {
  struct Refusals final : NoReports {
    void OnPlanDone(const engine::PlanDone& report) override {
      for (const auto& [job, why] : report.refusals) jobs.push_back(job);
    }
    std::vector<engine::JobId> jobs;
  } refusals;
  const Shelf shelf;
  auto rank = engine::Engine::Create({.files = shelf.All()}, refusals).value();
  std::promise<absl::Status> read;
  rank->ReadModel(kTuned, "tuned", [&](const auto& model) { read.set_value(model.status()); });
  ASSERT_EQ(read.get_future().get(), absl::OkStatus());

  const auto spec = std::make_shared<JobSpec>(engine::SampleSpec(rank->model_info(), {.steps = 1}));
  spec->mutable_generate()->add_loras()->set_name("style");
  tasks::LoraLibrary elsewhere(shelf / "loras", Postcard().lora_targets);
  const tasks::LoraHold hold = {1, elsewhere.Stack(spec->generate().loras())->versions};
  for (const engine::ModelId model : {kTuned, kOtherNetwork}) rank->HoldLoras(model, hold);
  std::filesystem::remove(shelf / "loras/style.safetensors");
  EXPECT_EQ(rank->Run({.admissions = {{1, spec, 0, {}, hold}}, .model = kTuned}), absl::OkStatus());
  EXPECT_EQ(rank->Run({.admissions = {{2, spec, 0, {}, hold}}, .model = kBase}), absl::OkStatus());
  rank.reset();
  EXPECT_THAT(refusals.jobs, ElementsAre(2));
}

TEST(WeightCollector, NetworksOfOneCheckpointShareTheirWeights) {
  const c10::InferenceMode no_autograd;
  engine::CountCpuTensors(0);
  const nn::Network& network = Postcard().denoiser;
  const weights::WeightCollector collector(at::kCPU, /*parks=*/false);
  const nn::Weights weights =
      nn::Weights(Postcard().WeightsOf("unet"), at::kFloat).WithSpareCopies();
  const int64_t before = engine::CpuTensorBytes();
  const nn::Stage first(network, network.all(), nn::LayerFactory(), weights);
  const int64_t one = engine::CpuTensorBytes() - before;
  const nn::Stage second(network, network.all(), nn::LayerFactory(), weights);
  EXPECT_GT(one, 4 * network.parameters());
  EXPECT_LT(engine::CpuTensorBytes() - before, one + 4096);
  EXPECT_EQ(weights.parameters_read(), network.parameters());
}

}  // namespace
}  // namespace tessera::testing
