#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/base/extent.h"
#include "common/flags/command_line.h"
#include "common/media/image.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::cli {

// The headings in --help of the flags that only some models take.
inline constexpr const char* kImageFlags = "Images and videos";
inline constexpr const char* kTextFlags = "Text";

inline const Spellings<v1::Priority> kPriorityNames = {
    {"low", v1::PRIORITY_LOW}, {"normal", v1::PRIORITY_NORMAL}, {"high", v1::PRIORITY_HIGH}};

// These two throw a CLI::ValidationError that starts with their first argument.
std::string ReadUpload(const std::string& flag, const std::string& file);
v1::Lora ReadLora(const std::string& given, const std::string& text);  // NAME[:SCALE].

// The name of a flag under `heading` that `command` was given, or the empty text.
std::string GivenFlag(const CLI::App& command, const std::string& heading);

// The flags that say what to make. The files that they name are read as they are parsed. Whether a
// value is in range is for the server to say.
class RequestFlags {
 public:
  // Those that every model takes.
  void AddSharedTo(CLI::App& command);
  // Those, and the ones for images and videos.
  void AddTo(CLI::App& command);
  void AddTextTo(CLI::App& command);
  // For a command with no file name to take the format from.
  void AddFormatTo(CLI::App& command);

  v1::GenerateRequest Request() const;
  v1::CompleteRequest Completion() const;

 private:
  void AddLaterPassesTo(CLI::App& command);
  void AddInputImageTo(CLI::App& command);
  void AddAdaptersTo(CLI::App& command);

  v1::GenerateRequest direct_;  // With the fields that flags are read straight into.
  v1::CompleteRequest stops_;   // With the stop strings.
  std::string prompt_;
  std::optional<std::string> negative_prompt_, scheduler_;
  std::optional<uint64_t> seed_;
  std::optional<int32_t> steps_, count_, quality_, frames_, frame_rate_, max_tokens_;
  std::optional<float> guidance_, strength_, temperature_, top_p_;
  std::optional<int32_t> hires_steps_, mask_padding_;
  std::optional<float> hires_scale_, hires_strength_, refiner_start_, mask_blur_, reference_scale_;
  bool invert_mask_ = false;
  float guidance_rescale_ = 0;
  float cache_threshold_ = 0;
  int32_t clip_skip_ = 0;
  std::optional<int32_t> cache_interval_;
  int32_t top_k_ = 0;
  std::optional<Extent> size_;
  std::optional<media::Format> format_;
  v1::Priority priority_ = v1::PRIORITY_NORMAL;
};

}  // namespace tessera::cli
