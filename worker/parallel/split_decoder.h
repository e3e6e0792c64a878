#pragma once

#include <cstdint>

#include "worker/nn/stage.h"
#include "worker/parallel/links.h"

namespace tessera::parallel {

// A decoder on the last pipeline stage. All that stage's ranks have the latents, so each decodes
// one band. The bands wait for each other at every layer, and the picture is exact.
class SplitDecoder {
 public:
  SplitDecoder(const nn::Network& network, const nn::Weights& weights, Links& links);

  // input: [1, height, width, channels]. The ranks take turns at getting the output; for the others
  // it is undefined.
  at::Tensor Decode(const at::Tensor& input);

  int64_t weight_bytes() const { return weight_bytes_; }

 private:
  comm::Communicator* bands_;  // Null if this rank is the only one.
  nn::Stage stage_;
  int input_level_;
  int64_t output_channels_;
  int64_t weight_bytes_;
  int turn_ = 0;
};

}  // namespace tessera::parallel
