#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "worker/nn/stage.h"
#include "worker/nn/tiled_network.h"
#include "worker/parallel/links.h"

namespace tessera::parallel {

// The ranks of this one's pipeline stage; null if it is the only one. Waits for them.
comm::Communicator* JoinStage(Links& links);

// A decoder on the last pipeline stage. All that stage's ranks have the latents, so each decodes
// one band. The bands wait for each other at every layer, and the image is exact.
class SplitDecoder {
 public:
  SplitDecoder(const nn::Network& network, const nn::Weights& weights, Links& links);

  // input: [frames, height, width, channels]. The ranks take turns at getting a job's output, a few
  // frames at a time, through `take`. `tile_values` is the same on all of them: see PlanTiles for
  // an image, and nn::Stage::Stream for a video, whose tiles are runs of frames.
  void Decode(const at::Tensor& input, const std::function<void(const at::Tensor&)>& take,
              int64_t tile_values = kUntiled);

  int64_t weight_bytes() const { return weight_bytes_; }

 private:
  comm::Communicator* bands_;  // Null if this rank is the only one.
  std::optional<nn::TiledNetwork> images_;
  std::optional<nn::Stage> videos_;
  ValueShape input_;
  int64_t output_channels_;
  int64_t weight_bytes_ = 0;
  int64_t turn_ = 0;
};

}  // namespace tessera::parallel
