#include "worker/training/tasks/training_task.h"

#include "worker/models/gpt2/text_model.h"

namespace tessera::training {

at::TensorOptions TrainingContext::compute() const {
  const at::ScalarType half = options.dtype == Dtype::kFp16 ? at::kHalf : at::kBFloat16;
  return at::dtype(options.dtype == Dtype::kFp32 ? at::kFloat : half).device(groups.device);
}

std::unique_ptr<TrainingTask> OpenTrainingTask(const TrainingContext& context) {
  const ModelFiles& files = context.options.files;
  const bool is_text = files.model.empty() || models::IsTextModel(files);
  return is_text ? OpenTextTraining(context) : OpenImageTraining(context);
}

}  // namespace tessera::training
