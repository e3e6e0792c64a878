// Recomputation and compression, against LibTorch's own derivatives of the built-in model.
#include <gtest/gtest.h>

#include "tests/support/tensors.h"
#include "worker/engine/counting_allocator.h"
#include "worker/training/layers/trained_stage.h"
#include "worker/training/random.h"

namespace tessera::testing {
namespace {

// The UNet, with one batch to learn from.
class Student {
 public:
  Student(Wire compression, const training::TrainedStage::Options& options)
      : operations_(compression),
        unet_(Postcard().denoiser, Postcard().denoiser.all(),
              {Postcard().WeightsOf("unet"), at::kFloat}, options, operations_, parameters_) {
    engine::CountCpuTensors(0);
    at::manual_seed(0);
    latents_ = at::randn({1, 16, 18, 4});
    target_ = at::randn_like(latents_);
    text_ = Postcard()
                .load_prompt_encoder(at::kFloat, nn::LayerFactory())
                ->Encode("red hills", {{128, 144}});
    if (options.lora.rank == 0) return;
    for (const training::Parameter& factor : parameters_) factor.value.detach().normal_(0, 0.03);
  }

  // Of all parameters, end to end.
  at::Tensor Gradient(uint64_t seed = 0) {
    operations_.RoundWith(training::GeneratorFor(seed, training::Purpose::kRounding, 0));
    const int64_t before = engine::CpuTensorBytes();
    loss_ = at::mse_loss(unet_.Forward(latents_, at::full({1}, 600.0), text_), target_);
    saved_bytes_ = engine::CpuTensorBytes() - before;
    loss_.backward();
    training::Tensors gradients;
    for (const training::Parameter& parameter : parameters_) {
      gradients.push_back(std::exchange(parameter.value.mutable_grad(), {}).flatten());
    }
    return at::cat(gradients);
  }

  const at::Tensor& loss() const { return loss_; }
  int64_t saved_bytes() const { return saved_bytes_; }

 private:
  training::Operations operations_;
  training::Parameters parameters_;
  training::TrainedStage unet_;
  at::Tensor latents_, target_, loss_;
  nn::Conditioning text_;
  int64_t saved_bytes_ = 0;
};

double RelativeError(const at::Tensor& actual, const at::Tensor& expected) {
  return ((actual - expected).norm() / expected.norm()).item<double>();
}

class TrainedLayers : public ::testing::TestWithParam<training::LoraShape> {
 protected:
  Student plain_ = {Wire::kNone, {.lora = GetParam()}};
  at::Tensor exact_ = plain_.Gradient();
};

TEST_P(TrainedLayers, RecomputingSavesMemoryAndChangesNothing) {
  Student recomputing(Wire::kNone, {.lora = GetParam(), .recompute = true});
  EXPECT_TRUE(IsClose(recomputing.Gradient(), exact_));
  EXPECT_LT(recomputing.saved_bytes() * 4, plain_.saved_bytes());

  Student both(Wire::kInt8, {.lora = GetParam(), .recompute = true});
  EXPECT_LT(RelativeError(both.Gradient(), exact_), 0.05);
  EXPECT_LT(both.saved_bytes() * 2, recomputing.saved_bytes());
}

TEST_P(TrainedLayers, FourBitsTakeASixthOfTheBytesAndTheirErrorAveragesOut) {
  constexpr int kSeeds = 16;
  Student compressing(Wire::kInt4, {.lora = GetParam()});
  const at::Tensor sum = at::zeros_like(exact_);
  double error_of_one = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    const at::Tensor gradient = compressing.Gradient(seed);
    error_of_one += RelativeError(gradient, exact_) / kSeeds;
    sum.add_(gradient);
  }
  const double error_of_mean = RelativeError(sum / kSeeds, exact_);
  std::cout << "error " << error_of_one << ", of the mean " << error_of_mean << "; saved bytes "
            << compressing.saved_bytes() << " of " << plain_.saved_bytes() << "\n";
  EXPECT_LE(error_of_mean, error_of_one / 2);
  EXPECT_LE(compressing.saved_bytes() * 6, plain_.saved_bytes());
  EXPECT_TRUE(IsClose(compressing.loss(), plain_.loss()));
}

// A level of eight bits is a 17th of one of four, and so is the error unless a derivative is wrong.
TEST_P(TrainedLayers, TheErrorShrinksWithTheLevels) {
  const auto error_at = [&](Wire wire) {
    return RelativeError(Student(wire, {.lora = GetParam()}).Gradient(), exact_);
  };
  const double at_four_bits = error_at(Wire::kInt4);
  EXPECT_LT(error_at(Wire::kInt8), at_four_bits / 10);
  EXPECT_GT(error_at(Wire::kInt2), at_four_bits * 3);
}

INSTANTIATE_TEST_SUITE_P(Training, TrainedLayers,
                         ::testing::Values(training::LoraShape(), training::LoraShape{4, true}),
                         [](const auto& info) { return info.param.rank > 0 ? "Lora" : "Full"; });

}  // namespace
}  // namespace tessera::testing
