#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/status.h>

#include "common/topology/planner/memory.h"
#include "common/topology/teams.h"
#include "tessera/v1/tessera.pb.h"

namespace tessera::server {

// Which jobs of a model fit in the workers' memory when they are alone. Any replica may be given a
// job, so it must fit in each, as that last reported. In an elastic group any one team will do.
class MemoryLimit {
 public:
  explicit MemoryLimit(Layout layout) : layout_(std::move(layout)) {}

  // From Ready.stage_shape of the group's ranks, and the teams that can run the model: empty for
  // all.
  void Set(int group, const std::vector<std::string>& stage_shapes, std::vector<TeamShape> teams);

  // Those of an elastic layout that can run the job and have room for it, the narrowest first.
  std::vector<TeamShape> TeamsFor(const planner::JobShape& job) const;

  // A RESOURCE_EXHAUSTED names the largest size of the same aspect that would fit and, for a video,
  // the most frames. The job's size and frames are valid.
  absl::Status Check(const planner::JobShape& job, const v1::Limits& limits) const;

  // How many times the memory of a step with a plain prompt the job's takes.
  double TextFactor(const planner::JobShape& job) const;

  // See Limits.max_pixels_in_memory.
  int64_t MostPixels(const v1::ModelInfo& model) const;

 private:
  struct Shortage {
    int64_t needed_bytes = 0;
    int64_t room_bytes = 0;
  };

  bool is_transformer() const;
  // Those that can run the job, whatever their memory. A fixed layout has one, which means itself.
  std::vector<TeamShape> TeamsThatRun(const planner::JobShape& job) const;
  Layout LayoutOf(TeamShape team) const;
  // Of the first stage in which the job does not fit.
  std::optional<Shortage> ShortageIn(TeamShape team, const planner::JobShape& job) const;
  // Of the team in which it needs least.
  std::optional<Shortage> ShortageOf(const planner::JobShape& job) const;
  // The job with the largest n from 1 to `most` that fits, after `resize` has applied n to it.
  std::optional<planner::JobShape> Largest(
      planner::JobShape job, int64_t most,
      const std::function<void(planner::JobShape&, int64_t n)>& resize) const;
  std::optional<planner::JobShape> Shrunk(const planner::JobShape& job, int64_t multiple) const;

  Layout layout_;
  std::map<int, std::vector<planner::StageShape>> stages_;  // By group.
  std::vector<TeamShape> teams_;
};

}  // namespace tessera::server
