// What a caller without LibTorch's headers needs to know of image generation.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tessera::tasks {

struct ImageSettings {
  int32_t width = 0;
  int32_t height = 0;
  int32_t steps = 0;
  float guidance = 0;
  std::string scheduler;
};

// As in diffusers, a scale of 1 or less turns guidance off.
inline bool IsGuided(const ImageSettings& settings) { return settings.guidance > 1; }

// One picture. The coordinator has checked it against the ModelDescription.
struct ImageRequest {
  std::string prompt;
  std::optional<std::string> negative_prompt;
  uint64_t seed = 0;
  ImageSettings settings;
  int32_t preview_interval = 0;  // In steps; 0 for no previews.
};

struct ModelDescription {
  std::string pipeline;
  int64_t denoiser_parameters = 0;
  std::vector<std::string> schedulers;
  ImageSettings defaults;
  int32_t size_multiple = 0;
  int32_t max_steps = 0;
};

}  // namespace tessera::tasks
