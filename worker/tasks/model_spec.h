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

  v1::ModelInfo info;
  std::map<std::string, models::DiffusionModel::Part> parts;  // By component, for reports.
  // What runs in every step, by component. Each of a job's phases names one, and takes the LoRAs'
  // layers of that component.
  std::map<std::string, Shared> backbones;
  std::string main_backbone;  // The one that controls steer...
  Extent typical_extent;      // ...and its input's by default.
  std::map<std::string, Shared> controls;
  std::optional<Shared> decoder;
  bool decoder_overflows_fp16 = false;
  bool prefers_bf16 = false;  // See DiffusionModel.
  // What the task runs on a request's images.
  NetworkShape encoder;
  std::map<std::string, NetworkShape> hint_embedders;
  weights::LoraTargets lora_targets;
  std::string prediction;  // See DiffusionModel. Empty for a text model.
  // Equal for models whose backbones and controls differ in nothing but their weights' values.
  std::string architecture;
  std::function<std::unique_ptr<Task>(const at::TensorOptions&, bool starts, const TextEncoding&)>
      load_task;

  const Shared& backbone() const { return backbones.at(main_backbone); }
};

// Takes no device memory. Throws ModelError.
ModelSpec OpenModel(const ModelFiles& files, bool prefer_fp16 = false);

}  // namespace tessera::tasks
