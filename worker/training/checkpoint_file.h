#pragma once

#include <map>
#include <string>

#include "worker/training/trainer.h"

namespace tessera::training {

// --checkpoint: one safetensors file with the weights, AdamW's moments and the losses so far, under
// the model's own names, so that a run may resume on other workers. Every rank makes the same
// calls.
class CheckpointFile {
 public:
  // All outlive it.
  CheckpointFile(const Options& options, const Team& team, Trainer& trainer);

  // Does nothing if there is no such file. Refuses one that is not of this run.
  void Resume() const;
  void Save() const;

 private:
  const Options& options_;
  const Team& team_;
  Trainer& trainer_;
  std::map<std::string, std::string> identity_;  // What must not change, by its flags.
};

}  // namespace tessera::training
