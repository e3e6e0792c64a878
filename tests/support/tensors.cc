#include "tests/support/tensors.h"

#include <thread>
#include <vector>

#include "tests/support/files.h"
#include "worker/models/unet/time_embedder.h"
#include "worker/models/unet/unet.h"
#include "worker/weights/model_error.h"
#include "worker/weights/stored_tensor.h"

namespace tessera::testing {

at::Tensor Golden(const std::string& name) {
  static const weights::TensorMap kGoldens =
      weights::OpenSafetensors(kTestData / "goldens.safetensors");
  TORCH_CHECK(kGoldens.contains(name), "there is no golden ", name);
  return weights::Load(kGoldens.at(name));
}

nn::Conditioning GoldenConditioning(int64_t first, int64_t rows) {
  const at::Tensor vector = Golden("vector").narrow(0, first, rows);
  return {{kTextConditioning, Golden("context").narrow(0, first, rows)},
          {models::kPooledText, vector.slice(1, 0, -6)},
          {models::kSizeIds, vector.slice(1, -6)}};
}

const models::DiffusionModel& Postcard() {
  static const models::DiffusionModel kModel = models::OpenDiffusionModel({kPostcard});
  return kModel;
}

nn::Network SdxlSizedUnet() {
  const ScratchFolder scratch;
  WriteFile(scratch / "config.json", R"({
    "block_out_channels": [320, 640, 1280], "attention_head_dim": [5, 10, 20],
    "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"],
    "up_block_types": ["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
    "transformer_layers_per_block": [1, 2, 10], "cross_attention_dim": 2048,
    "addition_embed_type": "text_time", "addition_time_embed_dim": 256,
    "projection_class_embeddings_input_dim": 2816})");
  nn::Network unet = models::DescribeUnet(weights::Config::Read(scratch / "config.json"), 77);
  nn::Measure(unet, weights::Checkpoint::Random());
  return unet;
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
