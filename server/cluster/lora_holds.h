#pragma once

#include <functional>
#include <map>
#include <utility>

#include <absl/status/status.h>

#include "common/job/job_spec.h"
#include "server/scheduler/scheduling_info.h"
#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

// Keeps all the jobs of a request to the versions of its LoRAs that the first of them took, on any
// team or replica and after any restart. See LoraHold in worker.proto.
class LoraHolds {
 public:
  // Sends a message to every group that serves.
  using Broadcast = std::function<void(const worker::v1::CoordinatorMessage&)>;

  explicit LoraHolds(Broadcast broadcast, bool jobs_move = false)
      : broadcast_(std::move(broadcast)), jobs_move_(jobs_move) {}

  // Adds the hold to the admission or the move of one of a request's jobs.
  void OnAdmission(ModelId model, const JobSpec& spec, worker::v1::Admission& admission);
  // Returns the jobs whose requests must end, and why. Call it before any of the plan's results is
  // delivered.
  std::map<JobId, absl::Status> OnPlanDone(const worker::v1::PlanDone& report);
  // A group has loaded it, and so can hold what its requests took before.
  void OnModelRead(ModelId model) const;
  void OnRequestEnded(JobId request);

 private:
  struct Entry {
    worker::v1::LoraHold hold;
    bool may_reach_others = false;
  };

  void Share(const Entry& entry) const;

  Broadcast broadcast_;
  bool jobs_move_;
  std::map<JobId, Entry> entries_;  // By request, from its first admission.
};

}  // namespace tessera::server
