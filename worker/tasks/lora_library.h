#pragma once

#include <cstdint>
#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <mutex>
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

// The LoRAs in a folder, whose files may come, go and change at any time. Hold and Preload may
// be called from any thread, and while they read they hold up no other call. The others belong
// to the thread that uses the adapters.
class LoraLibrary {
 public:
  LoraLibrary(std::filesystem::path folder, weights::LoraTargets targets)
      : folder_(std::move(folder)), targets_(std::move(targets)) {}

  // Its adapters are of the sets of a kept stack with the same files, or else of new ones. It has
  // the versions that `hold` names, or else those held for its request, or else those in the folder
  // now. An error is fit for a client, since it shows no path: ABORTED if a new request may fare
  // better, or else INVALID_ARGUMENT.
  absl::StatusOr<LoraStack> Stack(const google::protobuf::RepeatedPtrField<v1::Lora>& uses,
                                  const LoraHold& hold = {}, int team = 0);
  // Keeps these versions in memory for the request, reading those that it lacks and still can. One
  // without versions lets them go.
  void Hold(const LoraHold& hold);
  // Finds and reads the latest versions, so that Stack need not unless a file's stamp moves. Call
  // it for each request: Stack takes its word even for a stamp that has not settled. What is wrong
  // with a file shows in Stack.
  void Preload(const std::vector<std::string>& names);
  // Keeps the stack's sets of adapters, with what they have on the device, until those of four
  // other lists of files have been kept since. Nothing but these calls decides which are kept.
  // Each team has its own, so that its ranks have the same whatever else they do.
  void Keep(const LoraStack& stack, int team = 0);
  void Forget(int team) { kept_.erase(team); }

 private:
  using LoraPtr = std::shared_ptr<const weights::Lora>;

  struct File {
    std::filesystem::path path;
    std::optional<std::string> stamp;  // While the path has this one, it holds `lora`.
    LoraPtr lora;
    bool is_awaited = false;  // Preloaded for a request that has yet to take it.
  };
  // What Preload last found under a name.
  struct Finding {
    std::string name;
    std::filesystem::path path;
    std::string stamp;
    absl::StatusOr<uint64_t> digest = 0;
  };
  struct Kept {
    LoraStack stack;
    int64_t rescalings = 0;
  };

  // These lock the mutex themselves, and never across a call to the file system.
  absl::StatusOr<LoraPtr> Latest(const std::string& name);
  absl::StatusOr<LoraPtr> Exactly(const LoraVersion& version);
  absl::StatusOr<LoraPtr> Read(const std::string& name, const std::filesystem::path& path,
                               bool is_awaited = false);
  // Null if it is not in memory.
  LoraPtr Take(uint64_t digest);
  std::vector<LoraVersion> VersionsFor(const LoraHold& hold);

  // With the mutex held.
  void Evict();

  static std::list<Kept>::iterator KeptLike(std::list<Kept>& stacks, const LoraStack& stack);

  const std::filesystem::path folder_;
  const weights::LoraTargets targets_;
  std::map<int, std::list<Kept>> kept_;  // By team. Each list has the most recently used first.

  std::mutex mutex_;                                    // Guards the rest.
  std::map<uint64_t, std::vector<LoraVersion>> holds_;  // By request.
  std::list<File> files_;
  std::list<Finding> findings_;
};

}  // namespace tessera::tasks
