#pragma once

#include <optional>

#include "worker/nn/stage.h"
#include "worker/training/layers/trained_layers.h"

namespace tessera::training {

// A range of a network, built for training.
class TrainedStage {
 public:
  struct Options {
    LoraShape lora;
    bool recompute = false;  // Whether a segment keeps only its inputs for the backward pass.
  };

  // Adds what it learns to `parameters`, in the order in which a forward pass uses them.
  TrainedStage(nn::Network network, SegmentRange range, const nn::Weights& weights,
               const Options& options, Operations& operations, Parameters& parameters);

  // x: [batch, height, width, channels]. For a conditioned network only, timesteps: [batch], and
  // `conditioning` has a row for each example.
  at::Tensor Forward(const at::Tensor& x, const at::Tensor& timesteps = {},
                     const nn::Conditioning& conditioning = {});

 private:
  std::optional<nn::Stage> stage_;
};

}  // namespace tessera::training
