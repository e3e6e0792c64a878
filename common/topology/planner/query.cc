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

absl::StatusOr<std::vector<Forecast>> ForecastsFor(const Query& query, const ModelShape& model,
                                                   const Workload& workload,
                                                   const Hardware& hardware, Counter& counter) {
  const auto only = [&](Layout layout) -> absl::StatusOr<std::vector<Forecast>> {
    if (absl::Status status = layout.Validate(); !status.ok()) return status;
    layout.elastic &= layout.mesh.size() > 1;
    const auto forecast = MakeForecast(model, layout, workload, hardware, counter);
    if (!forecast.ok()) return forecast.status();
    return std::vector{*forecast};
  };
  if (!query.search) return only(query.layout);
  Layout elastic = query.layout;
  elastic.mesh = ElasticMesh(&model, hardware.devices);
  elastic.elastic = true;
  if (query.layout.elastic) return only(elastic);

  auto ranked = RankLayouts(model, query.layout, workload, hardware, counter);
  if (!ranked.ok() || !query.may_be_elastic || hardware.devices == 1) return ranked;
  const auto group = only(elastic);
  if (group.ok() && Fits(group->front(), hardware)) ranked->insert(ranked->begin(), group->front());
  return ranked;
}

}  // namespace

absl::StatusOr<Answer> AnswerQuery(const Query& query, const ModelShape& model, Counter& counter) {
  const Workload workload = {.image = query.size.value_or(model.default_size),
                             .steps = query.steps.value_or(model.default_steps),
                             .precision = query.precision,
                             .frames = query.frames ? *query.frames : model.default_frames,
                             .text_encoders = query.text_encoders,
                             .max_batch = query.max_batch};
  absl::Status status = CheckSize(workload.image, model.size_multiple);
  if (query.frames && !model.makes_videos())
    status.Update(absl::InvalidArgumentError("--frames: this model makes still images"));
  if (status.ok()) {
    status =
        CheckFrames(workload.frames, workload.image, int64_t{1} << model.decoder.input.time_level);
  }
  if (!status.ok()) return status;

  Hardware hardware =
      query.gpus ? WithGpus(query.hardware, *query.gpus, model.gpu_memory_bytes) : query.hardware;
  if (query.max_memory_bytes > 0) {
    hardware.memory_bytes =
        std::min(hardware.memory_bytes, static_cast<double>(query.max_memory_bytes));
  }
  const auto forecasts = ForecastsFor(query, model, workload, hardware, counter);
  if (!forecasts.ok()) return forecasts.status();
  return Answer{workload, hardware, *forecasts, CostOfJob(model, workload),
                ElasticMesh(&model, hardware.devices)};
}

}  // namespace tessera::planner
