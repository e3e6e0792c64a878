#include "worker/nn/tiled_network.h"

#include <c10/core/InferenceMode.h>

#include "tests/support/in_process.h"
#include "tests/support/tensors.h"
#include "worker/parallel/split_decoder.h"

namespace tessera::testing {
namespace {

// Brighter toward the bottom, so that no tile's moments are the image's.
at::Tensor UnevenImage(Extent extent, int64_t channels) {
  at::manual_seed(0);
  return at::randn({1, extent.height, extent.width, channels}) +
         at::linspace(-2, 2, extent.height).view({1, -1, 1, 1});
}

at::Tensor DecodeOn(int ranks, const at::Tensor& latents, int64_t tile_values) {
  const comm::Connector connect = comm::InProcessConnector();
  const Mesh mesh = {.patch = ranks};
  at::Tensor image;
  RunOnThreads(ranks, [&](int rank) {
    const c10::InferenceMode as_in_a_worker;
    parallel::Links links(mesh, mesh.Locate(rank), connect, nullptr);
    parallel::SplitDecoder(Postcard().autoencoder.decoder,
                           {Postcard().WeightsOf("vae"), at::kFloat}, links)
        .Decode(
            latents, [&](const at::Tensor& frames) { image = frames; }, tile_values);
  });
  return image;
}

TEST(TiledNetwork, DecodesTheWholeImageInAnyTilesAndBands) {
  const at::Tensor latents = UnevenImage({19, 3}, 4);
  const Extent size = {152, 24};
  const at::Tensor whole = DecodeOn(1, latents, kUntiled);
  for (const int ranks : {1, 2}) {
    for (const int64_t per_pixel : {0, 4, 8}) {
      const int64_t tile_values = per_pixel * size.pixels() / ranks;
      const Extent band = {size.height / ranks, size.width};
      ASSERT_TRUE(std::ranges::any_of(
          PlanTiles(Postcard().autoencoder.decoder, band, tile_values),
          [&](const TileRun& run) { return run.rows > 0 && run.rows < band.height; }));
      EXPECT_TRUE(IsClose(DecodeOn(ranks, latents, tile_values), whole))
          << ranks << " ranks, " << per_pixel << " values a pixel";
    }
  }
}

TEST(TiledNetwork, TakesMarginsFromSeveralThinBands) {
  const at::Tensor latents = UnevenImage({4, 3}, 4);  // The fifth rank has no band.
  EXPECT_TRUE(IsClose(DecodeOn(5, latents, 0), DecodeOn(1, latents, kUntiled)));
}

TEST(TiledNetwork, EncodesTheWholeImageInAnyTiles) {
  const c10::InferenceMode as_in_a_worker;
  const nn::TiledNetwork encoder(*Postcard().autoencoder.encoder, nn::LayerFactory(),
                                 {Postcard().WeightsOf("vae"), at::kFloat});
  const Extent size = {152, 24};
  const at::Tensor image = UnevenImage(size, 3);
  const at::Tensor whole = encoder.Forward(image, kUntiled);
  for (const int64_t per_pixel : {0, 3, 8})
    EXPECT_TRUE(IsClose(encoder.Forward(image, per_pixel * size.pixels()), whole)) << per_pixel;
}

}  // namespace
}  // namespace tessera::testing
