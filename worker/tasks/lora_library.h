#pragma once

#include <cstdint>
#include <filesystem>
#include <list>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/models/image_model.h"
#include "worker/tasks/image_request.h"

namespace tessera::tasks {

// Some LoRAs at their scales.
struct LoraStack {
  models::Adapters adapters;
  int64_t digest = 0;  // Of the files' contents and the scales. Not 0, unless there are none.
};

// The LoRAs in a folder, whose files may come, go and change at any time.
class LoraLibrary {
 public:
  LoraLibrary(std::filesystem::path folder, weights::LoraTargets targets)
      : folder_(std::move(folder)), targets_(std::move(targets)) {}

  // NAME.safetensors, and NAME/pytorch_lora_weights.safetensors as diffusers' trainers leave it.
  std::vector<std::string> Names() const;
  // An INVALID_ARGUMENT is fit for a client: it shows no path.
  absl::StatusOr<LoraStack> Stack(const std::vector<LoraUse>& uses);

 private:
  std::filesystem::path FileOf(const std::string& name) const;

  std::filesystem::path folder_;
  weights::LoraTargets targets_;
  // By the files' names, sizes and times, and the scales. The most recently used is first.
  std::list<std::pair<std::string, LoraStack>> recent_;
};

}  // namespace tessera::tasks
