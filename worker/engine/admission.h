#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/job/batch_key.h"
#include "common/media/image.h"
#include "worker/engine/messages.h"
#include "worker/parallel/split_denoiser.h"
#include "worker/tasks/lora_library.h"
#include "worker/tasks/task.h"

namespace tessera::engine {

// A rank's share of each of tasks::ModelSpec::backbones.
using Backbones = std::map<std::string, parallel::SplitDenoiser>;

// All that a rank holds of one job.
struct AdmittedJob {
  std::unique_ptr<tasks::Job> state;
  BatchKey batch_key;
  tasks::LoraStack loras;
  size_t phase = 0;                 // That the rows are for.
  std::vector<parallel::Row> rows;  // One for each branch.
  // With its uploads, and so only until the last phase, unless the job may move.
  std::shared_ptr<const JobSpec> spec;
  media::Encoding encoding;
  std::shared_ptr<const worker::v1::Overlay> overlay;  // May be null.
  std::vector<std::string> warnings;

  const std::string& backbone() const { return state->phases()[phase].backbone; }
};

// What a rank has of a job that comes from another team.
struct MovedJob {
  int completed_steps = 0;
  // If the rank was in that team too...
  std::unique_ptr<tasks::Job> state;
  std::shared_ptr<const JobSpec> spec;
  std::vector<parallel::ControlInput> controls;  // Empty unless they are for the next step's phase.
  // ...and otherwise what tasks::Job::Save gave there.
  std::vector<at::Tensor> saved;
};

// The ranks that compare their LoRAs; null if there are no others. Waits for them.
comm::Communicator* JoinLoraPeers(parallel::Links& links);

// Turns specs into jobs. All ranks of a team make the same calls, and admit the same jobs.
class Admitter {
 public:
  // `loras` is null without a folder. `team` is an index into TeamsOf.
  Admitter(tasks::LoraLibrary* loras, int team, const tasks::Task& task, Backbones& backbones,
           parallel::Links& links, Layout layout, at::Device device, bool jobs_move);

  // Returns the job in the phase of its next step. `moved` is null for a new job, and is used up. A
  // refusal leaves the ranks in step.
  absl::StatusOr<AdmittedJob> Admit(const Admission& admission, int64_t encoder_tile_values,
                                    MovedJob* moved);

  // Once the job's rows have finished their last step.
  void EnterNextPhase(AdmittedJob& job, int64_t encoder_tile_values);

  void ForgetAdapters();

 private:
  absl::StatusOr<tasks::LoraStack> AgreedLoras(const v1::GenerateRequest& request,
                                               const tasks::LoraHold& hold);
  bool AllRanksHave(int64_t digest);
  std::vector<parallel::ControlInput> ControlInputsOf(const v1::GenerateRequest& request,
                                                      const tasks::Job::Phase& phase,
                                                      int64_t encoder_tile_values) const;
  absl::StatusOr<std::unique_ptr<tasks::Job>> StateOf(const tasks::JobStart& start,
                                                      MovedJob* moved) const;
  // Makes the `controls` too, if there are none.
  void MakeRows(AdmittedJob& job, int64_t encoder_tile_values,
                std::vector<parallel::ControlInput> controls = {});

  const tasks::Task& task_;
  Backbones& backbones_;
  Layout layout_;
  bool starts_jobs_;
  bool jobs_move_;
  at::Device device_;
  tasks::LoraLibrary* loras_;
  int team_;
  comm::Communicator* group_;  // Only with LoRAs, and other ranks.
  int unguided_admissions_ = 0;
};

}  // namespace tessera::engine
