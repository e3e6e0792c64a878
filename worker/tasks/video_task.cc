#include "worker/tasks/video_task.h"

#include "worker/tasks/diffusion_job.h"

namespace tessera::tasks {
namespace {

class VideoJob final : public DiffusionJob {
 public:
  using DiffusionJob::DiffusionJob;

  // See DenoiserExtent.
  Extent ExtentAt(int step) const override {
    return {LatentAt(step).frames * LatentAt(step).extent.pixels(), 1};
  }

 private:
  // One frame is cheap enough, and these latents do not survive averaging.
  Extent PreviewExtent(int step) const override { return LatentAt(step).extent; }
};

}  // namespace

v1::ModelInfo VideoTask::Describe(const models::DiffusionModel& model) {
  v1::ModelInfo info = DescribeFlowMatching(model);
  info.set_task(v1::TASK_VIDEO);
  info.mutable_limits()->set_frame_multiple(1 << model.autoencoder.latent().time_level);
  return info;
}

absl::StatusOr<std::unique_ptr<Job>> VideoTask::NewJob(const JobStart& start) const {
  if (absl::Status status = CheckPrompts(start.spec); !status.ok()) return status;
  const v1::GenerateRequest& request = start.spec.generate();
  const Job::Shape latent = LatentShape(request);
  auto job = std::make_unique<VideoJob>(
      start, guidance(),
      OnePhase(request, schedule_.Make(request.steps(), latent.frames * latent.extent.pixels(),
                                       /*strength=*/1, request.scheduler())),
      options());
  if (starts() && !start.is_restored) job->Begin({});
  return job;
}

}  // namespace tessera::tasks
