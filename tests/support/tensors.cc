#include "tests/support/tensors.h"

#include <thread>
#include <vector>

#include "tests/support/files.h"
#include "worker/weights/model_error.h"
#include "worker/weights/safetensors.h"

namespace tessera::testing {

at::Tensor Golden(const std::string& name) {
  static const weights::TensorMap kGoldens =
      weights::MapSafetensors(kTestData / "goldens.safetensors");
  TORCH_CHECK(kGoldens.contains(name), "there is no golden ", name);
  return kGoldens.at(name).clone();
}

const models::ImageModel& Postcard() {
  static const models::ImageModel kModel = models::OpenImageModel({.path = kPostcard});
  return kModel;
}

::testing::AssertionResult IsClose(const at::Tensor& actual, const at::Tensor& expected,
                                   double tolerance) {
  if (actual.sizes() != expected.sizes()) {
    return ::testing::AssertionFailure()
           << "shape " << actual.sizes() << ", not " << expected.sizes();
  }
  const at::Tensor wanted = expected.cpu().to(at::kDouble);
  const auto error =
      ((actual.cpu().to(at::kDouble) - wanted).abs().max() / wanted.abs().max()).item<double>();
  return ::testing::AssertionResult(error <= tolerance) << "relative error " << error;
}

std::string ModelErrorOf(const std::function<void()>& work) {
  try {
    work();
  } catch (const weights::ModelError& error) {
    return error.what();
  }
  return "no error";
}

void RunOnThreads(int ranks, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) threads[rank] = std::jthread(body, rank);
}

}  // namespace tessera::testing
