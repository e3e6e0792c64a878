#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/command_line.h"
#include "common/extent.h"
#include "common/pictures/pictures.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::cli {

// The flags that say what to make. The files that they name are read as they are parsed. Whether a
// value is in range is for the server to say.
class RequestFlags {
 public:
  void AddTo(CLI::App& command);
  // For a command with no file name to take the format from.
  void AddFormatTo(CLI::App& command);

  v1::GenerateRequest Request() const;

 private:
  void AddUploadsTo(CLI::App& command);

  v1::GenerateRequest uploads_;  // With the pictures and the adapters.
  std::string prompt_;
  std::optional<std::string> negative_prompt_, scheduler_;
  std::optional<uint64_t> seed_;
  std::optional<int32_t> steps_, count_, quality_;
  std::optional<float> guidance_, strength_;
  float guidance_rescale_ = 0;
  int32_t clip_skip_ = 0;
  std::optional<Extent> size_;
  std::optional<pictures::Format> format_;
  v1::Priority priority_ = v1::PRIORITY_NORMAL;
};

}  // namespace tessera::cli
