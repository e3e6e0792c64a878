#include "server/scheduler/model_times.h"

#include <algorithm>
#include <cmath>

namespace tessera::server {
namespace {

constexpr size_t kKeptSamples = 8;
// A team's first steps choose algorithms and record graphs.
constexpr size_t kStepsToMeasure = 3;
// A shape that was slow is never measured again unless that is forgotten.
constexpr absl::Duration kMeasurementLife = absl::Hours(1);

}  // namespace

void ModelTimes::Samples::Add(double value) {
  if (latest_.size() == kKeptSamples) latest_.pop_front();
  latest_.push_back(value);
}

std::optional<double> ModelTimes::Samples::Least(size_t at_least) const {
  if (latest_.size() < at_least) return std::nullopt;
  return std::ranges::min(latest_);
}

ModelTimes::ModelTimes(const std::vector<StepTime>& projected, bool is_text) {
  for (const StepTime& line : projected) {
    if (line.shape.size() > 1 || line.seconds_per_cost <= 0) continue;
    memory_weight_ = line.seconds_per_cost;
    weight_ = is_text ? line.At(1) : line.seconds_per_cost;
  }
  for (const StepTime& line : projected)
    projected_[line.shape] = {line.shape, line.fixed_seconds, line.seconds_per_cost / weight_};
}

std::optional<double> ModelTimes::RatioOf(TeamShape shape, double cost, absl::Time now) const {
  for (const int offset : {0, 1, -1}) {
    const auto found = corrections_.find({shape, std::ilogb(cost) + offset});
    if (found == corrections_.end() || now - found->second.updated > kMeasurementLife) continue;
    if (const auto ratio = found->second.ratios.Least(kStepsToMeasure)) return ratio;
  }
  return std::nullopt;
}

double ModelTimes::StepSeconds(TeamShape shape, double cost, absl::Time now) const {
  const auto line = projected_.find(shape);
  if (line == projected_.end())
    return shape.size() == 1 ? cost : shape.size() * StepSeconds({}, cost, now);
  if (const auto ratio = RatioOf(shape, cost, now)) return *ratio * line->second.At(cost);
  // Only a single rank tells a slow device from a slow link.
  double ratio = RatioOf({}, cost, now).value_or(1);
  for (const auto& [other, unused] : projected_)
    ratio = std::min(ratio, RatioOf(other, cost, now).value_or(ratio));
  return ratio * line->second.At(cost);
}

void ModelTimes::RecordStep(TeamShape shape, double cost, double seconds, absl::Time now) {
  const auto line = projected_.find(shape);
  if (line == projected_.end() || seconds <= 0) return;
  Correction& correction = corrections_[{shape, std::ilogb(cost)}];
  if (now - correction.updated > kMeasurementLife) correction.ratios = {};
  correction.ratios.Add(seconds / line->second.At(cost));
  correction.updated = now;
}

}  // namespace tessera::server
