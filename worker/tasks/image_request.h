// What a caller without LibTorch's headers needs to know of image generation.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/pictures/pictures.h"

namespace tessera::tasks {

struct ImageSettings {
  int32_t width = 0;
  int32_t height = 0;
  int32_t steps = 0;
  float guidance = 0;
  std::string scheduler;
  float strength = 1;
};

struct LoraUse {
  std::string name;
  float scale = 1;
};

struct ControlUse {
  std::string name;
  std::string rgb;
  float scale = 1;
};

// One picture. The coordinator has checked it against the ModelDescription. Pictures are bytes, row
// by row, at the size of the settings; the empty text is none.
struct ImageRequest {
  std::string prompt;
  std::optional<std::string> negative_prompt;
  uint64_t seed = 0;
  ImageSettings settings;
  int32_t preview_interval = 0;  // In steps; 0 for no previews.
  std::string image;             // RGB.
  std::string mask;              // Grey.
  std::vector<LoraUse> loras;
  std::vector<ControlUse> controls;
  float guidance_rescale = 0;
  int clip_skip = 0;
  pictures::Format format = pictures::Format::kPng;
  int quality = 90;
};

// With the request's settings as text, in the form that web UIs and galleries read.
pictures::Encoding EncodingOf(const ImageRequest& request);

// See ModelInfo in tessera.proto.
struct ModelDescription {
  std::string pipeline;
  int64_t denoiser_parameters = 0;
  std::vector<std::string> schedulers;
  std::vector<std::string> controlnets;
  ImageSettings defaults;
  std::optional<float> default_strength;
  std::optional<float> default_inpaint_strength;
  bool reads_text = true;
  bool needs_mask = false;
  int32_t size_multiple = 0;
  int32_t max_steps = 0;
  int32_t max_clip_skip = 0;
};

}  // namespace tessera::tasks
