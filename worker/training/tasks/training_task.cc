#include "worker/training/tasks/training_task.h"

#include "worker/models/gpt2/text_model.h"
#include "worker/nn/dtypes.h"

namespace tessera::training {

at::TensorOptions TrainingContext::compute() const {
  return at::dtype(nn::ScalarTypeOf(options.dtype)).device(groups.device);
}

std::unique_ptr<TrainingTask> OpenTrainingTask(const TrainingContext& context) {
  const ModelFiles& files = context.options.files;
  const bool is_text = files.model.empty() || models::IsTextModel(files);
  return is_text ? OpenTextTraining(context) : OpenImageTraining(context);
}

}  // namespace tessera::training
