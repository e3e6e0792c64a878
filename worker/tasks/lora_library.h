#pragma once

#include <cstdint>
#include <filesystem>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "worker/models/diffusion_model.h"
#include "worker/tasks/lora_hold.h"

namespace tessera::tasks {

// Some LoRAs at their scales.
struct LoraStack {
  models::Adapters adapters;
  int64_t digest = 0;  // Of the files' contents and the scales. Not 0, unless there are none.
  std::vector<LoraVersion> versions;
};

// The LoRAs in a folder, whose files may come, go and change at any time.
class LoraLibrary {
 public:
  LoraLibrary(std::filesystem::path folder, weights::LoraTargets targets)
      : folder_(std::move(folder)), targets_(std::move(targets)) {}

  // NAME.safetensors, and each folder NAME as diffusers or PEFT saves one.
  std::vector<std::string> Names() const;
  // A kept stack with the same digest, or else a new one. It has the versions that `hold` names, or
  // else those held for its request, or else those in the folder now. An error is fit for a client,
  // since it shows no path: ABORTED if a new request may fare better, or else INVALID_ARGUMENT.
  absl::StatusOr<LoraStack> Stack(const google::protobuf::RepeatedPtrField<v1::Lora>& uses,
                                  const LoraHold& hold = {});
  // Keeps these versions in memory for the request, reading those that it lacks and still can. One
  // without versions lets them go.
  void Hold(const LoraHold& hold);
  // Reads the latest versions, so that Stack need not. It may be called from another thread at any
  // time. What is wrong with a file shows in Stack.
  void Preload(const std::vector<std::string>& names);
  // Keeps the stack, with what its adapters have on the device, until four others have been kept
  // since. Nothing else changes which are kept.
  void Keep(const LoraStack& stack);

 private:
  struct File {
    std::filesystem::path path;
    std::optional<std::string> stamp;  // While the path has this one, it holds `lora`.
    weights::Lora lora;
  };

  std::filesystem::path FileOf(const std::string& name) const;
  // FileOf the name, or else of the one that has its LooseName.
  std::filesystem::path Find(const std::string& name) const;
  // The results last until the next call of either, or of Evict.
  absl::StatusOr<const weights::Lora*> Latest(const std::string& name);
  absl::StatusOr<const weights::Lora*> Exactly(const LoraVersion& version);
  void Evict();

  std::filesystem::path folder_;
  weights::LoraTargets targets_;
  std::map<uint64_t, std::vector<LoraVersion>> holds_;  // By request.
  // The most recently used first.
  std::list<File> files_;
  std::list<LoraStack> stacks_;
};

}  // namespace tessera::tasks
