#include "server/cluster/lora_holds.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

namespace tessera::server {

void LoraHolds::OnAdmission(ModelId model, const JobSpec& spec, worker::v1::Admission& admission) {
  if (spec.generate().loras().empty()) return;
  const JobId request = spec.request();
  Entry& entry = entries_[request];
  entry.hold.set_request(request);
  entry.hold.set_model(model);
  entry.may_reach_others = jobs_move_ || admission.job() + 1 < request + spec.generate().count();
  *admission.mutable_lora_hold() = entry.hold;
}

std::map<JobId, absl::Status> LoraHolds::OnPlanDone(const worker::v1::PlanDone& report) {
  std::map<JobId, absl::Status> endings;
  for (const JobId job : report.aborted())
    endings[job] = absl::AbortedError(report.refusals().at(job));
  for (const worker::v1::LoraHold& taken : report.lora_holds()) {
    const auto entry = entries_.find(taken.request());
    if (entry == entries_.end()) continue;
    worker::v1::LoraHold& hold = entry->second.hold;
    if (hold.versions().empty()) {
      *hold.mutable_versions() = taken.versions();
      Share(entry->second);
    }
    // Two replicas may each have begun before the other's report came.
    const auto is_same = [](const auto& a, const auto& b) { return a.digest() == b.digest(); };
    const auto other = std::mismatch(hold.versions().begin(), hold.versions().end(),
                                     taken.versions().begin(), taken.versions().end(), is_same)
                           .first;
    if (other == hold.versions().end()) continue;
    endings[taken.request()] = absl::AbortedError(
        absl::StrCat("lora ", other->name(),
                     ": its file was replaced as this request began, or differs between the "
                     "workers' hosts; send the request again"));
  }
  return endings;
}

void LoraHolds::OnModelRead(ModelId model) const {
  for (const auto& [request, entry] : entries_) {
    if (entry.hold.model() == model) Share(entry);
  }
}

void LoraHolds::OnRequestEnded(JobId request) {
  const auto entry = entries_.extract(request);
  if (!entry) return;
  worker::v1::CoordinatorMessage release;
  *release.mutable_lora_hold() = entry.mapped().hold;
  release.mutable_lora_hold()->clear_versions();
  broadcast_(release);
}

// Reading a file holds up a replica's steps, so the others do it only if they may get a job.
void LoraHolds::Share(const Entry& entry) const {
  if (!entry.may_reach_others || entry.hold.versions().empty()) return;
  worker::v1::CoordinatorMessage message;
  *message.mutable_lora_hold() = entry.hold;
  broadcast_(message);
}

}  // namespace tessera::server
