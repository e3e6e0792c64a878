// A text-to-image model as its folder describes it, in terms that are the same for every family.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "worker/models/vae.h"
#include "worker/nn/network.h"
#include "worker/weights/checkpoint.h"
#include "worker/weights/config.h"

namespace tessera::models {

using CheckpointPtr = std::shared_ptr<const weights::Checkpoint>;

class PromptEncoder {
 public:
  virtual ~PromptEncoder() = default;

  // No text means a negative prompt that was left out. `picture` is in pixels.
  virtual nn::Conditioning Encode(const std::optional<std::string>& text, Extent picture) const = 0;
  // How many tokens at the end of `text` Encode cannot read.
  virtual int64_t CountCutTokens(const std::string& text) const = 0;
  virtual int64_t parameters() const = 0;
};

// Holds no weights, only the means to load each part, since a rank needs only some.
struct ImageModel {
  std::string pipeline;  // The diffusers class.
  weights::Config scheduler;
  nn::Network denoiser;
  CheckpointPtr denoiser_weights;
  VaeDecoder decoder;
  CheckpointPtr decoder_weights;
  std::function<std::unique_ptr<PromptEncoder>(const at::TensorOptions&)> load_prompt_encoder;
  int64_t text_parameters = 0;

  // What a request gets if it does not say.
  int64_t default_side = 0;
  int64_t default_steps = 0;
  double default_guidance = 0;
};

// A diffusers folder, and how to read its weights.
struct ModelFolder {
  std::filesystem::path path;
  bool random_weights = false;
  bool prefer_fp16 = false;

  weights::Config ReadConfig(const std::string& component) const;
  CheckpointPtr OpenWeights(const std::string& component, const std::string& stem) const;
};

// Reads the folder and checks every file and weight that the model needs, without taking device
// memory. Throws ModelError.
ImageModel OpenImageModel(const ModelFolder& folder);

}  // namespace tessera::models
