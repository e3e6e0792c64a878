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
    const int64_t channels = network.value(id).channels;
    const auto [height, width] = extent.AtLevel(network.value(id).level);
    return Golden(prefix + (id == 0 ? "input" : network.segments[id - 1].name))
        .view({-1, height, width, channels});
  };
  for (int i = 0; i < network.size(); ++i) {
    nn::Stage stage(network, {i, i + 1}, nn::LayerFactory(), nn::Weights(checkpoint, at::kFloat));
    nn::Tensors inputs;
    for (const ValueId id : network.InputsOf({i, i + 1})) inputs.push_back(golden(id));
    const nn::ContextCache context = stage.Precompute(GoldenConditioning());
    nn::Step step = {.extent = extent};
    EXPECT_TRUE(
        IsClose(stage.Forward(stage.range(), inputs, Golden("timesteps"), context, step).back(),
                golden(i + 1)))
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
  const auto encoder = Postcard().load_prompt_encoder(at::kFloat, nn::LayerFactory());
  const auto texts = weights::Config::Read(kTestData / "tokens.json").Children("cases");
  for (const int row : {0, 1}) {
    const nn::Conditioning got =
        encoder->Encode(texts[row + 1].Get<std::string>("text"), {{40, 56}});
    EXPECT_EQ(got.size(), 3);
    for (const auto& [name, expected] : GoldenConditioning(row, 1))
      EXPECT_TRUE(IsClose(got.at(name), expected)) << name;
    EXPECT_TRUE(IsClose(at::cat({got.at("pooled_text"), got.at("size_ids")}, 1)[0],
                        Golden("vector")[row], 1e-6));
  }
}

}  // namespace
}  // namespace tessera::testing
