// What a caller without LibTorch's headers needs to know of the tasks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/media/image.h"
#include "common/topology/tiling.h"

namespace tessera::tasks {

struct ImageSettings {
  int32_t width = 0;
  int32_t height = 0;
  int32_t steps = 0;
  float guidance = 0;
  std::string scheduler;
  float strength = 1;
  int32_t frames = 0;  // 0 for a still image.
  int32_t frame_rate = 0;
};

struct TextSettings {
  int32_t max_tokens = 0;
  float temperature = 0;
  int32_t top_k = 0;
  float top_p = 1;
  std::vector<std::string> stop;
  // What the client has had before a replay. These are taken again, whatever is drawn.
  std::vector<int64_t> given_tokens;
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

// One image, video or text. The coordinator has checked it against the ModelDescription. Images
// are bytes, row by row, at the size of the settings; the empty text is none.
struct Request {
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
  int cache_interval = 1;
  media::Format format = media::Format::kPng;
  int quality = 90;
  std::optional<std::string> metadata_model;  // The model's name, if the request asks for metadata.
  TextSettings text;
  int64_t encoder_tile_values = kUntiled;  // Set by the engine, from its plan of memory.
};

// If the request asks, with its settings as text, in the form that web UIs and galleries read.
media::Encoding EncodingOf(const Request& request);

// These two are numbered as in tessera.proto.
enum class Ending : uint8_t { kNotYet, kLength, kEndToken, kStopString };
enum class Product : uint8_t { kImage, kVideo, kText };

// See Piece in worker.proto.
struct Piece {
  int number = 0;
  int64_t token = 0;
  std::string text;
  Ending ending = Ending::kNotYet;
  int64_t prompt_tokens = 0;
  double flops = 0;
  std::string error;
};

// See ModelInfo in tessera.proto.
struct ModelDescription {
  Product product = Product::kImage;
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
  int32_t max_cache_interval = 1;
  int32_t band_multiple = 0;
  int32_t frame_multiple = 0;
  int32_t context_tokens = 0;
};

}  // namespace tessera::tasks
