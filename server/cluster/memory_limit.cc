#include "server/cluster/memory_limit.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common/job/job_spec.h"
#include "common/topology/planner/shape_json.h"

namespace tessera::server {

using planner::JobShape;

void MemoryLimit::Set(int group, const std::vector<std::string>& stage_shapes,
                      std::vector<TeamShape> teams) {
  teams_ = std::move(teams);
  std::vector<planner::StageShape>& stages = stages_[group] = {};
  for (const std::string& json : stage_shapes) {
    if (!json.empty()) stages.push_back(planner::StageShapeOf(json));
  }
}

bool MemoryLimit::is_transformer() const {
  if (stages_.empty() || stages_.begin()->second.empty()) return false;
  return stages_.begin()->second[0].denoiser.blocks.end > 0;
}

std::vector<TeamShape> MemoryLimit::TeamsThatRun(const JobShape& job) const {
  if (!layout_.elastic) return {TeamShape()};
  std::vector<TeamShape> teams = TeamShapesOf(layout_);
  std::erase_if(teams, [&](TeamShape team) {
    const bool runs_model = teams_.empty() || std::ranges::count(teams_, team) > 0;
    // A UNet's step cache cannot be cut into bands.
    const bool stays_whole = job.caches_steps && !is_transformer();
    return team.size() > 1 &&
           (!runs_model || team.cfg > job.branches || (team.bands > 1 && stays_whole));
  });
  return teams;
}

Layout MemoryLimit::LayoutOf(TeamShape team) const {
  return layout_.elastic ? LayoutOfTeam(layout_, team, is_transformer()) : layout_;
}

std::vector<TeamShape> MemoryLimit::TeamsFor(const JobShape& job) const {
  const std::vector<TeamShape> teams = TeamsThatRun(job);
  std::vector<TeamShape> fitting = teams;
  std::erase_if(fitting, [&](TeamShape team) { return ShortageIn(team, job).has_value(); });
  // A replica may have restarted with less room since the job was checked.
  return fitting.empty() ? std::vector{teams.back()} : fitting;
}

std::optional<MemoryLimit::Shortage> MemoryLimit::ShortageIn(TeamShape team,
                                                             const JobShape& job) const {
  const Layout layout = LayoutOf(team);
  for (const auto& [group, stages] : stages_) {
    for (const planner::StageShape& stage : stages) {
      const int64_t needed = planner::PlanMemory(stage, layout, job).peak_bytes();
      if (needed > stage.room_bytes) return Shortage{needed, stage.room_bytes};
    }
  }
  return std::nullopt;
}

std::optional<MemoryLimit::Shortage> MemoryLimit::ShortageOf(const JobShape& job) const {
  std::optional<Shortage> least;
  for (const TeamShape team : TeamsThatRun(job)) {
    const std::optional<Shortage> shortage = ShortageIn(team, job);
    if (!shortage) return std::nullopt;
    if (!least || shortage->needed_bytes < least->needed_bytes) least = shortage;
  }
  return least;
}

std::optional<JobShape> MemoryLimit::Largest(
    JobShape job, int64_t most, const std::function<void(JobShape&, int64_t)>& resize) const {
  std::optional<JobShape> largest;
  for (int64_t least = 1; least <= most;) {
    const int64_t middle = (least + most + 1) / 2;
    resize(job, middle);
    if (ShortageOf(job)) {
      most = middle - 1;
    } else {
      largest = job;
      least = middle + 1;
    }
  }
  return largest;
}

std::optional<JobShape> MemoryLimit::Shrunk(const JobShape& job, int64_t multiple) const {
  const int64_t longest = std::max(job.size.height, job.size.width);
  return Largest(job, longest / multiple, [&](JobShape& smaller, int64_t n) {
    const auto scale = [&](int64_t side) {
      return std::max<int64_t>(1, (side * n + longest / 2) / longest) * multiple;
    };
    smaller.size = {scale(job.size.height), scale(job.size.width)};
  });
}

absl::Status MemoryLimit::Check(const JobShape& job, const v1::Limits& limits) const {
  const std::optional<Shortage> shortage = ShortageOf(job);
  if (!shortage) return absl::OkStatus();
  const auto spell = [](Extent size) { return absl::StrCat(size.width, "x", size.height); };
  std::vector<std::string> fitting;
  if (const auto smaller = Shrunk(job, limits.size_multiple()))
    fitting.push_back(spell(smaller->size));
  if (const int64_t multiple = limits.frame_multiple(); multiple > 0) {
    const auto shorter = Largest(job, job.frames / multiple, [&](JobShape& other, int64_t n) {
      other.frames = (n - 1) * multiple + 1;
    });
    if (shorter) fitting.push_back(absl::StrCat("frames ", shorter->frames));
  }
  std::string given = spell(job.size);
  if (job.frames > 1) absl::StrAppend(&given, ", frames ", job.frames);
  if (!job.references.empty()) {
    absl::StrAppend(&given, ", references ", job.references.size());
    JobShape plain = job;
    plain.references.clear();
    if (Shrunk(plain, limits.size_multiple())) fitting.emplace_back("fewer or smaller references");
  }
  if (job.text_chunks > 1) {
    absl::StrAppend(&given, ", prompts of ", job.text_chunks, " chunks");
    JobShape plain = job;
    plain.text_chunks = 1;
    if (!ShortageOf(plain)) fitting.emplace_back("shorter prompts or fewer references");
  }
  return absl::ResourceExhaustedError(absl::StrFormat(
      "size %s: needs %.1f MB of a worker's memory, and the model leaves %.1f MB (%s)", given,
      static_cast<double>(shortage->needed_bytes) / 1e6,
      static_cast<double>(shortage->room_bytes) / 1e6,
      fitting.empty() ? "no size fits: the server needs more memory, as --max-memory may limit it, "
                        "or more devices"
                      : "try " + absl::StrJoin(fitting, ", or ")));
}

double MemoryLimit::TextFactor(const JobShape& job) const {
  JobShape plain = job;
  plain.text_chunks = 1;
  double factor = 1;
  if (stages_.empty()) return factor;
  for (const planner::StageShape& stage : stages_.begin()->second) {
    const auto bytes_of = [&](const JobShape& each) {
      return static_cast<double>(planner::PlanMemory(stage, LayoutOf({}), each).step_bytes -
                                 stage.workspace_bytes);
    };
    factor = std::max(factor, bytes_of(job) / bytes_of(plain));
  }
  return factor;
}

int64_t MemoryLimit::MostPixels(const v1::ModelInfo& model) const {
  const v1::Limits& limits = model.limits();
  if (limits.size_multiple() == 0) return 0;
  const auto side = static_cast<int64_t>(std::sqrt(limits.max_pixels()));
  JobShape job = ShapeOf(ResolveRequest(v1::GenerateRequest(), model));
  job.size = Extent::Square(side - side % limits.size_multiple());
  job.has_image = job.has_mask = model.needs_mask();
  const std::optional<JobShape> largest = Shrunk(job, limits.size_multiple());
  return largest ? largest->size.pixels() : 0;
}

}  // namespace tessera::server
