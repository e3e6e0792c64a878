// A job that is saved and restored between any two steps goes on bit for bit.
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>
#include <c10/core/GradMode.h>
#include <gtest/gtest.h>

#include "tests/support/tensors.h"
#include "worker/kernels/choice.h"
#include "worker/tasks/image_task.h"
#include "worker/tasks/token_job.h"

namespace tessera::testing {
namespace {

// Given JobStart::is_restored.
using SavedJobMaker = std::function<std::unique_ptr<tasks::Job>(bool)>;

constexpr tasks::Job::Shape kSavedLatent = {.extent = {4, 6}, .channels = 4};

class OneKernelSteps final : public kernels::AtenOps {
 public:
  bool Uses(kernels::Form form) const override { return form == kernels::Form::kSampler; }
};

// Returns the input. The predictions depend on all of it, and have the latents' channels.
at::Tensor TakeMadeUpStep(tasks::Job& job, int step, int64_t channels) {
  at::Tensor input = job.Input(step);
  const at::Tensor mixed = input.narrow(3, 0, channels) + input.mean();
  job.Advance({mixed.tanh(), mixed.sin()}, step);
  return input;
}

// As they arrive at another rank.
std::vector<at::Tensor> DenseCopiesOf(std::vector<at::Tensor> tensors) {
  for (at::Tensor& tensor : tensors) {
    if (tensor.defined()) tensor = tensor.clone(at::MemoryFormat::Contiguous);
  }
  return tensors;
}

// What was saved is read only after the saved job has ended, so later steps must not write to it.
void ExpectToGoOnFromEveryStep(const SavedJobMaker& make,
                               int64_t channels = kSavedLatent.channels) {
  const std::unique_ptr<tasks::Job> whole = make(false);
  const int steps = whole->total_steps();
  std::vector<std::vector<at::Tensor>> saved;
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> decoded(steps + 1);
  for (int step = 0; step < steps; ++step) {
    saved.push_back(whole->Save());
    inputs.push_back(TakeMadeUpStep(*whole, step, channels));
    if (whole->ShapeToDecode(step + 1)) decoded[step + 1] = whole->LatentsToDecode(step + 1);
  }
  ASSERT_TRUE(decoded.back().isfinite().all().item<bool>());
  for (int first = 0; first < steps; ++first) {
    const std::unique_ptr<tasks::Job> job = make(true);
    job->Restore(DenseCopiesOf(saved[first]), first);
    for (int step = first; step <= steps; ++step) {
      ASSERT_TRUE(!decoded[step].defined() || job->LatentsToDecode(step).equal(decoded[step]))
          << "restored at step " << first << ", decoded at " << step;
      ASSERT_TRUE(step == steps || TakeMadeUpStep(*job, step, channels).equal(inputs[step]))
          << "restored at step " << first << ", input of " << step;
    }
  }
}

JobSpec SpecOfSavedJob() {
  JobSpec spec;
  spec.set_branches(2);
  spec.mutable_generate()->set_guidance(3);
  spec.mutable_generate()->set_preview_interval(2);
  return spec;
}

std::vector<tasks::DiffusionJob::SamplingPhase> PhaseOfSavedJob(
    std::unique_ptr<tasks::Sampler> sampler, const tasks::Job::Shape& latent = kSavedLatent) {
  std::vector<tasks::DiffusionJob::SamplingPhase> phases;
  phases.push_back({"unet", latent.extent, latent, std::move(sampler)});
  return phases;
}

SavedJobMaker JobsThatSampleWith(const std::function<std::unique_ptr<tasks::Sampler>()>& sampler,
                                 const tasks::DiffusionJob::Source& source = {}) {
  return [=](bool is_restored) {
    const JobSpec spec = SpecOfSavedJob();
    auto job = std::make_unique<tasks::DiffusionJob>(tasks::JobStart{spec, 7}, models::Guidance(),
                                                     PhaseOfSavedJob(sampler()), at::kFloat);
    if (!is_restored) job->Begin(source);
    return job;
  };
}

tasks::FlowSchedule PlainFlowSchedule() {
  return tasks::FlowSchedule(weights::Config::Parse(
      "scheduler.json", R"({"_class_name": "FlowMatchEulerDiscreteScheduler", "shift": 3})"));
}

void ExpectEverySamplerToGoOn() {
  constexpr int kSteps = 7;  // Enough to fill the longest history, and to drop from it.
  const tasks::SamplerRegistry registry(Postcard().scheduler);
  ASSERT_FALSE(registry.names().empty());
  for (const std::string& name : registry.names()) {
    SCOPED_TRACE(name);
    ExpectToGoOnFromEveryStep(
        JobsThatSampleWith([&] { return registry.Make(name, kSteps).value(); }));
  }
  for (const std::string& name : tasks::FlowSchedule::Names()) {
    SCOPED_TRACE(name);
    ExpectToGoOnFromEveryStep(
        JobsThatSampleWith([&] { return PlainFlowSchedule().Make(kSteps, 24, 1, name); }));
  }
  const tasks::SamplerRegistry plms(Postcard().scheduler.With("skip_prk_steps", "true"));
  ExpectToGoOnFromEveryStep(JobsThatSampleWith([&] { return plms.Make("pndm", kSteps).value(); }));
}

TEST(SavedJobs, GoOnWithEverySampler) { ExpectEverySamplerToGoOn(); }

TEST(SavedJobs, GoOnWithEverySamplerAsOneKernel) {
  const c10::NoGradGuard no_grad;
  const kernels::OpsInUse in_use(at::kCPU, std::make_unique<OneKernelSteps>());
  ASSERT_TRUE(kernels::OpsFor(at::kCPU).Uses(kernels::Form::kSampler));
  ExpectEverySamplerToGoOn();
}

TEST(SavedJobs, KeepWhatAnInpaintingModelReads) {
  const tasks::SamplerRegistry registry(Postcard().scheduler);
  const at::Tensor mean = at::linspace(-1, 2, 96).view({1, 4, 6, 4});
  ExpectToGoOnFromEveryStep(JobsThatSampleWith(
      [&] { return registry.Make("euler-ancestral", 4).value(); },
      {.mask = mean.narrow(3, 0, 1).gt(0).to(at::kFloat), .masked = {mean, mean.abs()}}));
}

TEST(SavedJobs, KeepTheReferencesOfAColumnOfTokens) {
  const JobSpec spec = SpecOfSavedJob();
  for (const int64_t reference_tokens : {0, 4}) {
    ExpectToGoOnFromEveryStep(
        [&](bool is_restored) {
          auto job = std::make_unique<tasks::TokenJob>(
              tasks::JobStart{spec, 7}, models::Guidance(),
              PhaseOfSavedJob(PlainFlowSchedule().Make(4, 6)), at::kFloat,
              tasks::TokenJob::Packing{.patch_size = 2, .columns = {{6 + reference_tokens, 1}}});
          if (is_restored) return job;
          job->SetReferences({at::linspace(-1, 2, 64).view({1, 4, 4, 4})});
          job->Begin({});
          return job;
        },
        /*channels=*/16);
  }
}

TEST(SavedJobs, GoOnThroughMasksHiresFixAndTheRefiner) {
  const at::TensorOptions options = at::kFloat;
  const tasks::ImageTask task(Postcard(), options, /*starts=*/true, {},
                              std::make_unique<tasks::ImageTask>(Postcard(), options, true));
  const v1::ModelInfo info = tasks::ImageTask::Describe(Postcard());
  constexpr size_t kSide = 32;
  for (const std::string name : {"euler-ancestral", "unipc", "dpmpp-3m-sde", "dpmpp-sde"}) {
    v1::GenerateRequest plain = SpecOfSavedJob().generate();
    plain.set_scheduler(name);
    plain.set_steps(5);
    plain.set_width(kSide);
    plain.set_height(kSide);
    v1::GenerateRequest hires = plain;
    hires.set_hires_width(2 * kSide);
    hires.set_hires_height(2 * kSide);
    v1::GenerateRequest masked = plain;
    masked.set_image(std::string(3 * kSide * kSide, 'x'));
    masked.set_mask(std::string(kSide * kSide / 2, '\0') + std::string(kSide * kSide / 2, '\xFF'));
    for (v1::GenerateRequest request : {hires, masked}) {
      for (const bool refines : {false, true}) {
        SCOPED_TRACE(absl::StrCat(name, HasHires(request) ? ", hires fix" : ", a mask",
                                  refines ? ", refined" : ""));
        if (refines) request.set_refiner_start(0.7);
        const JobSpec spec = ResolveRequest(request, info);
        ExpectToGoOnFromEveryStep(
            [&](bool is_restored) {
              return task.NewJob({.spec = spec, .seed = 7, .is_restored = is_restored}).value();
            },
            Postcard().autoencoder.latent().channels);
      }
    }
  }
}

// A tensor on the meta device has no values, so reading one would throw.
TEST(SavedJobs, AreNeverReadOnTheHost) {
  JobSpec spec = SpecOfSavedJob();
  spec.mutable_generate()->clear_preview_interval();  // That device cannot pool.
  const tasks::SamplerRegistry registry(Postcard().scheduler);
  const auto make = [&] {
    return std::make_unique<tasks::DiffusionJob>(
        tasks::JobStart{spec, 7}, models::Guidance(),
        PhaseOfSavedJob(registry.Make("dpmpp-2m-sde", 4).value()),
        at::device(at::kMeta).dtype(at::kFloat));
  };
  const auto first = make();
  first->Begin({});
  TakeMadeUpStep(*first, 0, kSavedLatent.channels);
  const auto second = make();
  second->Restore(first->Save(), 1);
  EXPECT_TRUE(TakeMadeUpStep(*second, 1, kSavedLatent.channels).is_meta());
}

}  // namespace
}  // namespace tessera::testing
