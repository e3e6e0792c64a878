#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/parallel/links.h"
#include "worker/parallel/split_denoiser.h"
#include "worker/tasks/lora_library.h"
#include "worker/tasks/task.h"

namespace tessera::engine {

// All that a rank holds of one job.
struct AdmittedJob {
  std::unique_ptr<tasks::Job> state;
  std::vector<parallel::Row> rows;  // One for each branch.
  int64_t lora_digest = 0;          // Jobs may share a batch only if theirs are equal.
  media::Encoding encoding;
  std::vector<std::string> warnings;
  tasks::LoraHold lora_hold;  // The versions that it took.
};

// Turns requests into jobs. All ranks of a group make the same calls, and admit the same requests.
class Admitter {
 public:
  // `lora_dir` may be empty.
  Admitter(const weights::LoraTargets& lora_targets, const std::string& lora_dir,
           const tasks::Task& task, parallel::SplitDenoiser& split, parallel::Links& links,
           at::Device device);

  // A refusal leaves the ranks in step.
  absl::StatusOr<AdmittedJob> Admit(const tasks::Request& request, const tasks::LoraHold& hold);
  void HoldLoras(const tasks::LoraHold& hold) { loras_.value().Hold(hold); }

 private:
  absl::StatusOr<tasks::LoraStack> AgreedLoras(const tasks::Request& request,
                                               const tasks::LoraHold& hold);
  bool AllRanksHave(int64_t digest);
  std::vector<parallel::ControlInput> ControlInputsOf(const tasks::Request& request) const;

  const tasks::Task& task_;
  parallel::SplitDenoiser& split_;
  at::Device device_;
  std::optional<tasks::LoraLibrary> loras_;
  comm::Communicator* group_ = nullptr;  // Only with LoRAs, and other ranks.
  int unguided_admissions_ = 0;
};

}  // namespace tessera::engine
