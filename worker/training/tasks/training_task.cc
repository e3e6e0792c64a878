#include "worker/training/tasks/training_task.h"

#include "worker/models/gpt2/text_model.h"

namespace tessera::training {

at::TensorOptions Classroom::compute() const {
  const at::ScalarType half = options.dtype == Dtype::kFp16 ? at::kHalf : at::kBFloat16;
  return at::dtype(options.dtype == Dtype::kFp32 ? at::kFloat : half).device(team.device);
}

std::unique_ptr<Lesson> OpenLesson(const Classroom& room) {
  const ModelFiles& files = room.options.files;
  const bool is_text = files.model.empty() || models::IsTextModel(files);
  return is_text ? OpenTextLesson(room) : OpenPictureLesson(room);
}

}  // namespace tessera::training
