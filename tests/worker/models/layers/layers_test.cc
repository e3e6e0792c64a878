// The built-in model's layers against the values that diffusers computes.
#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "worker/nn/stage.h"

namespace tessera::testing {
namespace {

// Runs each segment by itself, on diffusers' inputs, so that a failure names the segment.
void ExpectEachSegmentMatches(const nn::Network& network, const models::CheckpointPtr& checkpoint,
                              const std::string& prefix, Extent extent) {
  const auto golden = [&](ValueId id) {
    const auto [channels, level, time_level] = network.value(id);
    const auto [height, width] = extent.AtLevel(level);
    return Golden(prefix + (id == 0 ? "input" : network.segments[id - 1].name))
        .view({-1, height, width, channels});
  };
  for (int i = 0; i < network.output_id(); ++i) {
    nn::Stage stage(network, {i, i + 1}, nn::LayerFactory(), nn::Weights(checkpoint, at::kFloat));
    nn::Tensors inputs;
    for (const ValueId id : network.InputsOf({i, i + 1})) inputs.push_back(golden(id));
    at::Tensor memory;
    if (network.build_time_embedder) {
      memory = stage.Precompute({Golden("context"), Golden("vector")});
    }
    nn::Step step = {.extent = extent};
    EXPECT_TRUE(
        IsClose(stage.Forward(inputs, Golden("timesteps"), memory, step).back(), golden(i + 1)))
        << network.segments[i].name;
  }
}

TEST(Layers, UnetSegments) {
  ExpectEachSegmentMatches(Postcard().denoiser, Postcard().WeightsOf("unet"), "unet.", {5, 7});
}

TEST(Layers, VaeSegments) {
  ExpectEachSegmentMatches(Postcard().autoencoder.decoder, Postcard().WeightsOf("vae"), "vae.",
                           {16, 24});
}

TEST(Layers, TextEncoders) {
  const auto encoder = Postcard().load_prompt_encoder(at::kFloat);
  const auto texts = weights::Config::Read(kTestData / "tokens.json").Children("cases");
  for (const int row : {0, 1}) {
    const nn::Conditioning got =
        encoder->Encode(texts[row + 1].Get<std::string>("text"), {{40, 56}});
    EXPECT_TRUE(IsClose(got.context[0], Golden("context")[row]));
    EXPECT_TRUE(IsClose(got.vector[0], Golden("vector")[row], 1e-6));
  }
}

}  // namespace
}  // namespace tessera::testing
