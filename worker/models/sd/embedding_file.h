#pragma once

#include <map>
#include <string>

#include <ATen/ATen.h>

namespace tessera::models {

// A textual inversion's vectors, each [vectors, channels] in fp32, and as many for every encoder.
// SDXL's are under "clip_l" and "clip_g", and those for a model with one encoder under "".
using EmbeddingVectors = std::map<std::string, at::Tensor>;

// `file` is in safetensors format, as a web UI, kohya's scripts or diffusers save one. Throws
// PromptError, with `name`, for anything else.
EmbeddingVectors ParseEmbedding(const std::string& name, const std::string& file);

}  // namespace tessera::models
