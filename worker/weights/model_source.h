#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "worker/weights/checkpoint.h"
#include "worker/weights/config.h"

namespace tessera::weights {

// A model's files, presented as a diffusers folder of today whatever form they have. Components
// go by their names there: "unet", "vae", "text_encoder", "tokenizer_2", "scheduler". Every fault
// is a ModelError that names the file and the cause.
class ModelSource {
 public:
  // Wherever a folder will do, so will ORG/NAME in the Hugging Face cache.
  struct Options {
    // A diffusers folder, or a single file.
    std::string model;
    // Replaces the model's VAE: a VAE's or a pipeline's folder, or a single file.
    std::string vae;
    // The folder that gives a single file its configuration and tokenizers. By default, the base
    // repository of its family.
    std::string model_config;
    bool random_weights = false;
    bool prefer_fp16 = false;
  };

  virtual ~ModelSource() = default;

  // model_index.json, which has a "_class_name".
  virtual Config Index() const = 0;
  virtual Config ReadConfig(const std::string& component) const = 0;
  // Answers to the names of today's diffusers and of transformers 4. May outlive the source.
  virtual std::shared_ptr<const Checkpoint> OpenWeights(const std::string& component) const = 0;
  virtual std::filesystem::path TokenizerFolder(const std::string& component) const = 0;
  // The folder's tessera.json, if it has one.
  virtual std::optional<Config> Defaults() const = 0;
  // For people: what gave the scheduler's configuration its prediction_type.
  virtual std::string PredictionOrigin() const = 0;
};

struct Component {
  Config config;
  std::shared_ptr<const Checkpoint> weights;
};

// What the names of a component's weight files start with.
inline constexpr char kComponentStem[] = "diffusion_pytorch_model";

// The config.json beside a component's weights. One beside a file of any other name may be another
// model's, and does not count.
std::optional<Config> ConfigBeside(const std::filesystem::path& file);

Component OpenComponentFolder(const std::filesystem::path& folder, bool random_weights,
                              bool prefer_fp16);

// A lone diffusers component, such as a ControlNet: a folder, or ORG/NAME, with config.json and its
// weights.
Component OpenComponent(const std::string& location, bool random_weights, bool prefer_fp16);

}  // namespace tessera::weights
