#pragma once

#include <cstdint>
#include <functional>

#include "worker/nn/stage.h"
#include "worker/parallel/links.h"

namespace tessera::parallel {

// A decoder on the last pipeline stage. All that stage's ranks have the latents, so each decodes
// one band. The bands wait for each other at every layer, and the picture is exact.
class SplitDecoder {
 public:
  SplitDecoder(const nn::Network& network, const nn::Weights& weights, Links& links);

  // input: [frames, height, width, channels]. The ranks take turns at getting a job's output, a few
  // frames at a time, through `take`. See nn::Stage::Stream for `piece_values`.
  void Decode(const at::Tensor& input, const std::function<void(const at::Tensor&)>& take,
              int64_t piece_values = int64_t{32} << 20);

  // Whether it makes one still picture, and needs no other rank for that.
  bool paints_alone() const { return bands_ == nullptr && input_.time_level == 0; }
  int64_t weight_bytes() const { return weight_bytes_; }

 private:
  comm::Communicator* bands_;  // Null if this rank is the only one.
  nn::Stage stage_;
  ValueShape input_;
  int64_t output_channels_;
  int64_t weight_bytes_;
  int64_t turn_ = 0;
};

}  // namespace tessera::parallel
