#include "worker/tasks/video_task.h"

#include "common/base/limits.h"
#include "worker/tasks/diffusion_job.h"

namespace tessera::tasks {
namespace {

class VideoJob final : public DiffusionJob {
 public:
  using DiffusionJob::DiffusionJob;

  // See DenoiserExtent.
  Extent ExtentAt(int /*step*/) const override {
    return {latent().frames * latent().extent.pixels(), 1};
  }

 private:
  // One frame is cheap enough, and these latents do not survive averaging.
  Extent PreviewExtent() const override { return latent().extent; }
};

}  // namespace

ModelDescription VideoTask::Describe(const models::DiffusionModel& model) {
  const FlowSchedule checked(model.scheduler);
  ModelDescription description = DescribeDiffusion(model, kMaxSteps);
  description.product = Product::kVideo;
  description.schedulers = {FlowSchedule::kName};
  description.defaults.scheduler = FlowSchedule::kName;
  description.frame_multiple = 1 << model.autoencoder.latent().time_level;
  return description;
}

absl::StatusOr<std::unique_ptr<Job>> VideoTask::NewJob(const Request& request) const {
  const Job::Shape latent = LatentShape(request.settings);
  auto job = std::make_unique<VideoJob>(
      request, IsGuided(request), latent,
      schedule_.Make(request.settings.steps, latent.frames * latent.extent.pixels()), options());
  if (starts()) job->Begin({});
  return job;
}

}  // namespace tessera::tasks
