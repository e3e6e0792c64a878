#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/tasks/diffusion_task.h"
#include "worker/tasks/image_inputs.h"
#include "worker/tasks/passes.h"

namespace tessera::tasks {

// Still images, from noise or from other images.
class ImageTask final : public DiffusionTask {
 public:
  // The backbone of the phases that the refiner takes.
  static constexpr char kRefiner[] = "refiner";

  // Also checks the model's scheduler configuration. Throws ModelError.
  static v1::ModelInfo Describe(const models::DiffusionModel& model);

  // Of a `refiner`, only the prompt encoder and the samplers are used.
  ImageTask(const models::DiffusionModel& model, const at::TensorOptions& options, bool starts,
            const TextEncoding& text = {}, std::unique_ptr<const ImageTask> refiner = nullptr);

  absl::StatusOr<std::unique_ptr<Job>> NewJob(const JobStart& start) const override;
  int64_t weight_bytes() const override;
  int CountChunks(const JobSpec& spec) const override;
  ConditioningShapes ShapesOf(const JobSpec& spec, const Job::Phase& phase,
                              int branch) const override;
  std::unique_ptr<nn::StepCache> NewStepCache(const JobSpec& spec,
                                              const Job::Phase& phase) const override;
  nn::Conditioning Condition(const JobSpec& spec, const Job::Phase& phase, int branch,
                             const models::Adapters& adapters) const override;
  at::Tensor HintOf(const v1::GenerateRequest& request, const v1::Control& control, Extent size,
                    int64_t encoder_tile_values) const override {
    return inputs_.value().HintOf(control, SizeOf(request), size, encoder_tile_values);
  }

 private:
  using Phases = std::vector<DiffusionJob::SamplingPhase>;

  absl::StatusOr<Phases> PhasesOf(const v1::GenerateRequest& request) const;
  // Gives the refiner the end of the last phase, which is that pass.
  absl::Status HandToRefiner(const SamplingPass& pass, double share, Phases& phases) const;
  const ImageTask& TaskOf(const Job::Phase& phase) const {
    return phase.backbone == kRefiner ? *refiner_ : *this;
  }

  PassSamplers samplers_;
  models::Sampling sampling_;
  std::optional<ImageInputs> inputs_;
  std::unique_ptr<const ImageTask> refiner_;
};

}  // namespace tessera::tasks
