#include "worker/training/lessons/lesson.h"

namespace tessera::training {

at::TensorOptions Classroom::compute() const {
  const at::ScalarType half = options.dtype == Dtype::kFp16 ? at::kHalf : at::kBFloat16;
  return at::dtype(options.dtype == Dtype::kFp32 ? at::kFloat : half).device(team.device);
}

std::unique_ptr<Lesson> OpenLesson(const Classroom& room) { return OpenPictureLesson(room); }

}  // namespace tessera::training
