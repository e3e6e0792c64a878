#pragma once

#include <memory>
#include <string>
#include <vector>

#include "worker/engine/messages.h"
#include "worker/tasks/model_spec.h"
#include "worker/weights/input_file.h"

namespace tessera::engine {

// A model other than the default one, opened with those of the server's ControlNets, IP-Adapter,
// refiner and LoRA folder that fit it. It notes the files that this thread opens while it lasts.
class OpenedModel {
 public:
  // `served` is the rank's. Throws if the model is unknown or damaged.
  OpenedModel(const Setup& served, const std::string& name);

  // With this model's files and dtype, and without cuts that were named or measured.
  const Setup& setup() const { return setup_; }
  const tasks::ModelSpec& spec() const { return spec_; }
  const weights::FileLog& log() const { return *log_; }
  // Why each that it goes without does not fit, for the log.
  const std::vector<std::string>& misfits() const { return misfits_; }

 private:
  ModelFiles FittingOf(const ModelFiles& all, bool prefer_fp16);

  Setup setup_;
  std::unique_ptr<weights::FileLog> log_;
  tasks::ModelSpec spec_;
  std::vector<std::string> misfits_;
};

}  // namespace tessera::engine
