// Through a whole engine: phases, prompts of two lengths, and other rules of guidance. Each is set
// up so as to give the plain job's image.
#include <future>

#include <gtest/gtest.h>

#include "common/media/image.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "tests/worker/engine/no_reports.h"
#include "worker/engine/engine.h"
#include "worker/engine/sample_spec.h"
#include "worker/tasks/image_task.h"
#include "worker/tasks/model_spec.h"

namespace tessera::testing {
namespace {

constexpr int kSeamSteps = 4;
constexpr Extent kSeamSize = {64, 48};

class FirstImage final : public NoReports {
 public:
  void OnImage(engine::EncodedImage image) override { file = image.file; }

  std::string file;
};

// [height, width, 3], from ranks that are threads.
at::Tensor ImageOf(const std::function<void(tasks::ModelSpec&)>& change, const Mesh& mesh = {},
                   float guidance = 3) {
  Store store(
      [&store](const std::string& key, const std::string& value) { store.Deliver(key, value); });
  FirstImage reports;
  std::vector<std::unique_ptr<engine::Engine>> ranks(mesh.size());
  RunOnThreads(mesh.size(), [&](int rank) {
    const engine::Setup setup = {
        .rank = rank, .files = {kPostcard}, .layout = {.mesh = mesh}, .rendezvous = {&store}};
    ranks[rank] = engine::Engine::Create(setup, reports, change).value();
    const auto spec = std::make_shared<JobSpec>(engine::SampleSpec(
        ranks[rank]->model_info(), {.steps = kSeamSteps, .size = kSeamSize, .guidance = guidance}));
    EXPECT_EQ(ranks[rank]->Run({.admissions = {{1, spec}}}), absl::OkStatus());
    for (int step = 0; step < kSeamSteps; ++step)
      EXPECT_EQ(ranks[rank]->Run({.micro_batches = {{1}}}), absl::OkStatus());
  });
  ranks.clear();
  media::Raster raster = media::DecodeRgb(reports.file, 1 << 20).value();
  return at::from_blob(raster.pixels.data(), {raster.extent.height, raster.extent.width, 3},
                       at::kByte)
      .to(at::kFloat);
}

::testing::AssertionResult IsPlainImage(const at::Tensor& image) {
  static const at::Tensor kPlain = ImageOf(nullptr);
  return IsClose(image, kPlain, 1.5 / 255);
}

template <typename Task, typename... More>
void UseTask(tasks::ModelSpec& spec, const models::DiffusionModel& model, const More&... more) {
  spec.load_task = [=](const at::TensorOptions& options, bool starts, const tasks::TextEncoding&) {
    return std::make_unique<Task>(model, options, starts, more...);
  };
}

// Half of another sampler's steps, which goes on from where the latents stand.
class HalfOfSampler final : public tasks::Sampler {
 public:
  HalfOfSampler(std::shared_ptr<Sampler> whole, int first)
      : whole_(std::move(whole)),
        first_(first),
        timesteps_(whole_->timesteps().begin() + first,
                   whole_->timesteps().begin() + first + kSeamSteps / 2) {}

  const std::vector<float>& timesteps() const override { return timesteps_; }
  at::Tensor InitialLatents(const at::Tensor& noise) const override {
    return whole_->InitialLatents(noise);
  }
  at::Tensor AddNoise(const at::Tensor& latents, const at::Tensor&, int) const override {
    return latents;
  }
  at::Tensor DenoiserInput(const at::Tensor& latents, int step) const override {
    return whole_->DenoiserInput(latents, first_ + step);
  }
  at::Tensor Estimate(const at::Tensor& latents, const at::Tensor& prediction,
                      int step) const override {
    return whole_->Estimate(latents, prediction, first_ + step);
  }
  at::Tensor Advance(const at::Tensor& latents, const at::Tensor& prediction, int step,
                     const tasks::NoiseSource& noise,
                     tasks::SamplerHistory& history) const override {
    return whole_->Advance(latents, prediction, first_ + step, noise, history);
  }

 private:
  std::shared_ptr<Sampler> whole_;
  int first_;
  std::vector<float> timesteps_;
};

// Takes the later steps with the backbone "refiner", at `scale` times the size.
class TwoPhaseTask final : public tasks::DiffusionTask {
 public:
  TwoPhaseTask(const models::DiffusionModel& model, const at::TensorOptions& options, bool starts,
               int scale)
      : DiffusionTask(model, options, starts), samplers_(model.scheduler), scale_(scale) {}

  absl::StatusOr<std::unique_ptr<tasks::Job>> NewJob(const tasks::JobStart& start) const override {
    v1::GenerateRequest request = start.spec.generate();
    const std::shared_ptr<tasks::Sampler> whole = samplers_.Make("euler", kSeamSteps, 1).value();
    auto phases = OnePhase(request, std::make_unique<HalfOfSampler>(whole, 0));
    request.set_height(scale_ * request.height());
    request.set_width(scale_ * request.width());
    phases.push_back({"refiner", SizeOf(request), LatentShape(request),
                      std::make_unique<HalfOfSampler>(whole, kSeamSteps / 2)});
    auto job =
        std::make_unique<tasks::DiffusionJob>(start, guidance(), std::move(phases), options());
    if (starts()) job->Begin({});
    return job;
  }

 private:
  tasks::SamplerRegistry samplers_;
  int scale_;
};

auto WithRefiner(int scale, const models::CheckpointPtr& weights = Postcard().WeightsOf("unet")) {
  return [=](tasks::ModelSpec& spec) {
    spec.backbones["refiner"] = {spec.backbone().network, weights};
    UseTask<TwoPhaseTask>(spec, Postcard(), scale);
  };
}

TEST(JobSeams, EachPhaseHasItsOwnNetworkSizeAndSampler) {
  EXPECT_TRUE(IsPlainImage(ImageOf(WithRefiner(1))));
  EXPECT_FALSE(IsPlainImage(ImageOf(WithRefiner(1, weights::Checkpoint::Random()))));
  const at::Tensor large = ImageOf(WithRefiner(2));
  EXPECT_EQ(large.sizes().vec(), std::vector<int64_t>({128, 96, 3}));
  for (const Mesh mesh : {Mesh{.cfg = 2, .pipeline = 2}, Mesh{.patch = 2}})
    EXPECT_TRUE(IsClose(ImageOf(WithRefiner(2), mesh), large, 1.5 / 255)) << mesh.ToString();
}

// Attention to every token twice is attention to each once.
class DoubledNegative final : public models::PromptEncoder {
 public:
  explicit DoubledNegative(const at::TensorOptions& options)
      : plain_(Postcard().load_prompt_encoder(options, nn::LayerFactory())) {}

  nn::Conditioning EncodeText(const std::optional<std::string>& text,
                              const TextOptions& options) const override {
    return plain_->EncodeText(text, options);
  }
  nn::Conditioning Complete(const nn::Conditioning& encoded,
                            const Options& options) const override {
    nn::Conditioning own = plain_->Complete(encoded, options);
    if (options.is_negative) own[kTextConditioning] = own[kTextConditioning].repeat({1, 2, 1});
    return own;
  }
  TokenCount CountTokens(const std::string&, const TextOptions&) const override { return {}; }

 private:
  std::unique_ptr<PromptEncoder> plain_;
};

TEST(JobSeams, PromptAndNegativePromptMayDifferInLength) {
  models::DiffusionModel model = Postcard();
  model.load_prompt_encoder = [](const auto& options, const auto& /*factory*/) {
    return std::make_unique<DoubledNegative>(options);
  };
  model.conditioning_shapes = [](const auto& /*text*/, const auto& options) {
    ConditioningShapes shapes = Postcard().denoiser.conditioning;
    if (options.is_negative) shapes[kTextConditioning].sizes[0] *= 2;
    return shapes;
  };
  for (const Mesh mesh : {Mesh(), Mesh{.cfg = 2, .pipeline = 2}}) {
    EXPECT_TRUE(
        IsPlainImage(ImageOf([&](auto& spec) { UseTask<tasks::ImageTask>(spec, model); }, mesh)))
        << mesh.ToString();
  }
}

TEST(JobSeams, TheFamilySaysHowGuidanceCombinesItsRows) {
  models::DiffusionModel model = Postcard();
  model.guidance = {.cfg_above = 0, .weight_offset = 2.5};
  const auto change = [&](tasks::ModelSpec& spec) {
    spec.info = tasks::ImageTask::Describe(model);
    UseTask<tasks::ImageTask>(spec, model);
  };
  EXPECT_TRUE(IsPlainImage(ImageOf(change, {}, /*guidance=*/0.5)));
  EXPECT_FALSE(IsPlainImage(ImageOf(change, {}, /*guidance=*/0)));
}

}  // namespace
}  // namespace tessera::testing
