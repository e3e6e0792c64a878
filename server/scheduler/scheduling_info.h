#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/base/priority.h"
#include "common/topology/teams.h"

namespace tessera::server {

// A request's jobs are numbered on from the first, whose number also names the request.
using JobId = uint64_t;
// The default model is 0.
using ModelId = int;

// What a request asks of the workers: `count` jobs that are alike.
struct SchedulingInfo {
  // For each step, the key of the micro-batches that a job may be in. Keys are only compared.
  std::function<std::string(int step)> keys;
  int count = 1;
  int steps = 1;  // As far as is known before the workers report.
  // Of one job, in any unit that a step's time and memory grow with.
  double step_cost = 1;
  Priority priority = Priority::kNormal;
  // For a job whose memory does not follow its step's time: in any unit that it does follow.
  std::optional<double> held;
  std::string api_key;  // The name of the key whose share it counts against.
  ModelId model = 0;
  // In an elastic group: the teams that a job can run on and fits in. One that no single rank can
  // run has its group to itself. Empty for all.
  std::vector<TeamShape> shapes;
  bool can_move = true;  // False if it has state that stays with its team.

  bool RunsOn(TeamShape shape) const {
    return shapes.empty() || std::ranges::count(shapes, shape) > 0;
  }
  double job_work() const { return steps * step_cost; }
  double memory_cost() const { return held.value_or(step_cost); }
};

}  // namespace tessera::server
