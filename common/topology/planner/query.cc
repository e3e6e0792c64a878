#include "common/topology/planner/query.h"

#include <algorithm>
#include <numeric>

#include "common/base/limits.h"
#include "common/topology/planner/search.h"

namespace tessera::planner {
namespace {

Hardware WithGpus(Hardware hardware, std::vector<int> indices,
                  const std::vector<int64_t>& memory_bytes) {
  if (indices.empty()) {
    indices.resize(std::max<size_t>(1, memory_bytes.size()));
    std::iota(indices.begin(), indices.end(), 0);
  }
  hardware.devices = static_cast<int>(indices.size());
  std::vector<int64_t> shares;
  for (const int gpu : indices) {
    if (gpu < std::ssize(memory_bytes))
      shares.push_back(memory_bytes[gpu] / std::ranges::count(indices, gpu));
  }
  if (!shares.empty()) hardware.memory_bytes = static_cast<double>(std::ranges::min(shares));
  return hardware;
}

}  // namespace

absl::StatusOr<Answer> AnswerQuery(const Query& query, const ModelShape& model, Counter& counter) {
  const Workload workload = {.image = query.size.value_or(model.default_size),
                             .steps = query.steps.value_or(model.default_steps),
                             .precision = query.precision,
                             .frames = query.frames ? *query.frames : model.default_frames,
                             .text_encoders = query.text_encoders};
  absl::Status status = CheckSize(workload.image, model.size_multiple);
  if (query.frames && !model.makes_videos())
    status.Update(absl::InvalidArgumentError("--frames: this model makes still images"));
  if (status.ok()) {
    status =
        CheckFrames(workload.frames, workload.image, int64_t{1} << model.decoder.input.time_level);
  }
  if (!status.ok()) return status;

  const Hardware hardware =
      query.gpus ? WithGpus(query.hardware, *query.gpus, model.gpu_memory_bytes) : query.hardware;
  if (query.search) {
    const auto ranked = RankLayouts(model, query.layout, workload, hardware, counter);
    if (!ranked.ok()) return ranked.status();
    return Answer{workload, hardware, *ranked};
  }
  const auto forecast = MakeForecast(model, query.layout, workload, hardware, counter);
  if (!forecast.ok()) return forecast.status();
  return Answer{workload, hardware, {*forecast}};
}

}  // namespace tessera::planner
