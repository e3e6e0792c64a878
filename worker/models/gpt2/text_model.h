#pragma once

#include <memory>

#include "common/model_files/model_files.h"
#include "worker/models/gpt2/gpt2.h"
#include "worker/models/tokenizers/gpt2_tokenizer.h"

namespace tessera::models {

// A language model as its files describe it. Holds no weights.
struct TextModel {
  Gpt2Spec spec;
  std::shared_ptr<const Gpt2Tokenizer> tokenizer;
  nn::Network network;  // Measured, and with the embedding as its first stage's parameters.
  std::shared_ptr<const weights::Checkpoint> weights;
  weights::Shapes shapes;
  std::string architecture;  // See DiffusionModel.
};

// Whether the files are a folder of transformers, and not of diffusers. Throws ModelError.
bool IsTextModel(const ModelFiles& files);

// Checks every file and weight that the model needs, without taking device memory. Throws
// ModelError.
TextModel OpenTextModel(const ModelFiles& files, bool prefer_fp16 = false);

}  // namespace tessera::models
