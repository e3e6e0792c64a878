#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "worker/tasks/task.h"

namespace tessera::tasks {

// A model of any kind with its task, checked and ready to load. Its files stay open while it lasts.
struct ModelSpec {
  // A network that ranks share, measured.
  struct Shared {
    nn::Network network;
    models::CheckpointPtr weights;
  };

  ModelDescription description;
  std::map<std::string, models::DiffusionModel::Part> parts;  // By component, for reports.
  Shared backbone;                                            // What runs in every step...
  Extent typical_extent;                                      // ...and its input's by default.
  std::map<std::string, Shared> controls;
  std::optional<Shared> decoder;
  bool decoder_overflows_fp16 = false;
  // What the task runs on a request's images.
  NetworkShape encoder;
  std::map<std::string, NetworkShape> hint_embedders;
  weights::LoraTargets lora_targets;
  std::string prediction;  // See DiffusionModel. Empty for a text model.
  std::function<std::unique_ptr<Task>(const at::TensorOptions&, bool starts)> load_task;
};

// Takes no device memory. Throws ModelError.
ModelSpec OpenModel(const ModelFiles& files, bool prefer_fp16 = false);

}  // namespace tessera::tasks
