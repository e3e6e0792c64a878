#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>

#include "server/scheduler/memory_model.h"
#include "server/scheduler/model_times.h"
#include "server/scheduler/reservation.h"
#include "server/scheduler/running_jobs.h"

namespace tessera::server {

// How many times as long as its swap a model may keep a lane from others that wait.
inline constexpr double kStayOverSwap = 10;

// What jobs get their slots in: a group with a fixed layout, or one rank of an elastic group. There
// a lane's jobs also borrow the ranks of neighbouring lanes that have none.
struct Lane {
  RunningJobs running;
  std::map<ModelId, MemoryModel> memory;
  double held_share = 0;  // See MemoryModel::Fits.
  int unreported_plans = 0;
  std::optional<Reservation> reservation;
  bool is_awaited = false;  // The reservation's holder still waits.
  bool has_just_started = false;

  std::set<ModelId> resident = {0};
  // The model of the latest turn, the seconds that it has had since another's, and what the latest
  // change of model took.
  ModelId model = 0;
  double model_seconds = 0;
  double swap_seconds = 0;

  bool is_reserved_for(JobId job) const { return reservation && reservation->holder() == job; }
  double SwapSeconds(ModelId wanted, const ModelTimes& times) const {
    return resident.contains(wanted) ? 0 : times.swap_seconds();
  }
  // Whether the job is known to fit with nothing beside it, with room to spare.
  bool FitsAlone(const SchedulingInfo& scheduling) const;
  // A class has one model at a time, and all have the one memory.
  bool HasRoomFor(const SchedulingInfo& scheduling, int job_class) const;
  // Turns between models that cannot share the device are long, in the classes' proportions. Only a
  // new job of a higher class takes over at once.
  bool MayChangeModelFor(const RunningJobs::Job& job) const;
};

// Whether the model is on the devices of all those lanes.
bool AllHave(std::span<const Lane> lanes, ModelId model);

}  // namespace tessera::server
