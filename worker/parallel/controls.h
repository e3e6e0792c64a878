#pragma once

#include <map>
#include <memory>
#include <string>

#include "worker/parallel/stage_runner.h"

namespace tessera::parallel {

// The networks that steer the denoiser, such as ControlNets. They run whole on the first pipeline
// stage, and are split within it as the denoiser is.
class Controls {
 public:
  // The network's `input_channels` are the first of the denoiser's input, and then a hint.
  void Add(const std::string& name, std::unique_ptr<StageRunner> runner, int64_t input_channels);

  void Admit(Row& row, const nn::Conditioning& conditioning);
  // Whether any control has to run in this step. It is the same on every stage.
  static bool AreNeeded(const Batch& batch);
  // This rank's part of what is to be added at each of the denoiser's residual sites, if so.
  Tensors Run(const Batch& batch);

 private:
  struct Control {
    std::unique_ptr<StageRunner> runner;
    int64_t input_channels;
  };

  std::map<std::string, Control> by_name_;
};

}  // namespace tessera::parallel
