// On a CPU all that loading takes on the way is counted, of which a GPU has a part on its host.
#include <gtest/gtest.h>

#include "tests/support/files.h"
#include "worker/engine/counting_allocator.h"
#include "worker/nn/stage.h"
#include "worker/weights/safetensors_writer.h"

namespace tessera::testing {
namespace {

constexpr int64_t kLoadedWidth = 128;

// Half of its weights are a modulation, which a stage joins with the others.
class ModulatedProduct final : public nn::UnarySegment {
 public:
  using Spec = nn::Linear::Spec;

  ModulatedProduct(const nn::LayerFactory& factory, const nn::Weights& weights, const Spec& spec)
      : modulation_(factory.MakeLinear(weights.Scope("modulation"),
                                       {.in = spec.in, .out = spec.out, .per_pixel = false})),
        product_(factory.MakeLinear(weights.Scope("product"), spec)) {}

  const nn::Linear* modulation() const override { return modulation_.get(); }
  at::Tensor Apply(const at::Tensor& x, nn::Step& step) const override {
    return product_->Forward(x, step);
  }

 private:
  std::unique_ptr<nn::Linear> modulation_, product_;
};

TEST(Loading, TakesAFewTensorsBeyondWhatItKeeps) {
  nn::Network network;
  network.input = {kLoadedWidth};
  weights::TensorMap tensors;
  for (int i = 0; i < 64; ++i) {
    const std::string block = std::to_string(i);
    network.Add<ModulatedProduct>(
        block, {.in = kLoadedWidth, .out = kLoadedWidth, .role = Role::kExpanding}, network.input);
    for (const char* layer : {".modulation", ".product"}) {
      tensors[block + layer + ".weight"] = at::ones({kLoadedWidth, kLoadedWidth});
      tensors[block + layer + ".bias"] = at::ones({kLoadedWidth});
    }
  }
  const ScratchFolder scratch;
  weights::WriteSafetensors(scratch / "model.safetensors", tensors, {});
  constexpr int64_t kLargestBytes = 4 * kLoadedWidth * kLoadedWidth;

  engine::CountCpuTensors(0);
  for (const auto& [dtype, is_fp8] :
       {std::pair(at::kFloat, false), {at::kBFloat16, false}, {at::kBFloat16, true}}) {
    engine::TakePeakCpuTensorBytes();
    const int64_t before = engine::CpuTensorBytes();
    const auto checkpoint =
        weights::Checkpoint::Of(weights::WeightFiles::Open(scratch / "model.safetensors"));
    nn::Measure(network, checkpoint);
    const nn::Weights weights(checkpoint, dtype);
    const nn::Stage stage(network, network.all(), nn::LayerFactory(),
                          is_fp8 ? weights.WithFp8Products() : weights);
    EXPECT_LT(engine::TakePeakCpuTensorBytes() - before, weights.bytes_read() + 5 * kLargestBytes)
        << dtype << is_fp8;
  }
}

}  // namespace
}  // namespace tessera::testing
