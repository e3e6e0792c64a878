#pragma once

#include <cstdint>
#include <filesystem>
#include <list>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/models/image_model.h"
#include "worker/tasks/request.h"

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

  // NAME.safetensors, and each folder NAME as diffusers or PEFT saves one.
  std::vector<std::string> Names() const;
  // A kept stack with the same digest, or else a new one. An INVALID_ARGUMENT is fit for a client:
  // it shows no path.
  absl::StatusOr<LoraStack> Stack(const std::vector<LoraUse>& uses);
  // Keeps the stack, with what its adapters have on the device, until four others have been kept
  // since. Nothing else changes which are kept.
  void Keep(const LoraStack& stack);

 private:
  std::filesystem::path FileOf(const std::string& name) const;
  // FileOf the name, or else of the one that has its LooseName.
  std::filesystem::path Find(const std::string& name) const;
  // `key` tells whether the file has changed since it was last read.
  const weights::Lora& Read(const std::filesystem::path& file, const std::string& key);

  std::filesystem::path folder_;
  weights::LoraTargets targets_;
  // The most recently used first. A file's key is its name, size and time.
  std::list<std::pair<std::string, weights::Lora>> files_;
  std::list<LoraStack> stacks_;
};

}  // namespace tessera::tasks
