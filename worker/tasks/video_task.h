#pragma once

#include <memory>

#include "worker/tasks/diffusion_task.h"
#include "worker/tasks/samplers/flow.h"

namespace tessera::tasks {

// Videos, from text.
class VideoTask final : public DiffusionTask {
 public:
  // Also checks the model's scheduler configuration. Throws ModelError.
  static v1::ModelInfo Describe(const models::DiffusionModel& model);

  VideoTask(const models::DiffusionModel& model, const at::TensorOptions& options, bool starts,
            const TextEncoding& text = {})
      : DiffusionTask(model, options, starts, text), schedule_(model.scheduler) {}

  absl::StatusOr<std::unique_ptr<Job>> NewJob(const JobStart& start) const override;

 private:
  FlowSchedule schedule_;
};

}  // namespace tessera::tasks
