#include "server/scheduler/lane.h"

#include <algorithm>
#include <cmath>

namespace tessera::server {

bool Lane::FitsAlone(const SchedulingInfo& scheduling) const {
  const auto known = memory.find(scheduling.model);
  return known != memory.end() &&
         known->second.Fits(scheduling.memory_cost(), scheduling.memory_cost(), held_share);
}

bool Lane::HasRoomFor(const SchedulingInfo& scheduling, int job_class) const {
  if (running.unfinished() == 0) return true;
  if (running.HasOtherModel(job_class, scheduling.model)) return false;
  const double load = running.load(scheduling.model);
  const auto known = memory.find(scheduling.model);
  // Models take turns, and between its steps a job holds little.
  if (known == memory.end()) return load == 0;
  return known->second.Fits(
      load + scheduling.memory_cost(),
      std::max(scheduling.memory_cost(), running.largest_cost(scheduling.model)), held_share);
}

bool Lane::MayChangeModelFor(const RunningJobs::Job& job) const {
  if (job.scheduling->model == model) return true;
  const int top_class = running.top_class(model);
  if (top_class < 0 || (job.job_class > top_class && !job.has_started())) return true;
  return model_seconds >=
         kStayOverSwap * swap_seconds * std::pow(4, std::max(0, top_class - job.job_class));
}

bool AllHave(std::span<const Lane> lanes, ModelId model) {
  return std::ranges::all_of(lanes,
                             [&](const Lane& lane) { return lane.resident.contains(model); });
}

}  // namespace tessera::server
