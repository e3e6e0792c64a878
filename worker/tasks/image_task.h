#pragma once

#include <memory>
#include <optional>

#include "worker/tasks/diffusion_task.h"
#include "worker/tasks/image_inputs.h"
#include "worker/tasks/samplers/flow.h"
#include "worker/tasks/samplers/registry.h"

namespace tessera::tasks {

// Still images, from noise or from other images.
class ImageTask final : public DiffusionTask {
 public:
  // Also checks the model's scheduler configuration. Throws ModelError.
  static v1::ModelInfo Describe(const models::DiffusionModel& model);

  ImageTask(const models::DiffusionModel& model, const at::TensorOptions& options, bool starts,
            const TextEncoding& text = {});

  absl::StatusOr<std::unique_ptr<Job>> NewJob(const JobStart& start) const override;
  int64_t weight_bytes() const override {
    return DiffusionTask::weight_bytes() + (inputs_ ? inputs_->weight_bytes() : 0);
  }
  at::Tensor HintOf(const JobStart& start, const v1::Control& control) const override {
    return inputs_.value().HintOf(control, SizeOf(start.spec.generate()),
                                  start.encoder_tile_values);
  }

 private:
  absl::StatusOr<std::unique_ptr<Sampler>> NewSampler(const v1::GenerateRequest& request) const;

  // It has one of these two.
  std::optional<SamplerRegistry> samplers_;
  std::optional<FlowSchedule> flow_;
  models::Sampling sampling_;
  std::optional<ImageInputs> inputs_;
};

}  // namespace tessera::tasks
