#include "common/partition.h"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

namespace tessera {
namespace {

// Fills each range up to `limit`, but leaves a segment for each later one. The last range ends
// short of the last segment if the limit is too low.
std::vector<SegmentRange> Fill(const std::vector<int64_t>& costs, int stages, int64_t limit) {
  std::vector<SegmentRange> ranges;
  int end = 0;
  for (int later = stages - 1; later >= 0; --later) {
    const int begin = end;
    for (int64_t cost = 0; end < std::ssize(costs) - later && cost + costs[end] <= limit;) {
      cost += costs[end++];
    }
    ranges.push_back({begin, end});
  }
  return ranges;
}

constexpr std::string_view kAfter = "after:";

template <typename... Words>
absl::Status Refuse(const std::string& partition, const Words&... reason) {
  return absl::InvalidArgumentError(absl::StrCat("--partition ", partition, ": ", reason...));
}

std::vector<std::string> NamedCuts(const std::string& partition) {
  std::vector<std::string> names = absl::StrSplit(partition.substr(kAfter.size()), ',');
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  return names;
}

// A name may be a whole block, such as mid_block, and then the cut is after its last segment.
absl::StatusOr<std::vector<SegmentRange>> CutAfterNames(const NetworkShape& network,
                                                        const std::string& partition) {
  std::vector<SegmentRange> ranges;
  int begin = 0;
  for (const std::string& name : NamedCuts(partition)) {
    int end = network.output_id();
    while (end > 0 && !(network.segments[end - 1].name + ".").starts_with(name + ".")) --end;
    if (end == 0) {
      return Refuse(partition, "the model has no segment \"", name, "\"; name one such as ",
                    network.segments[network.segments.size() / 2].name, ", or a part of that name");
    }
    if (end <= begin || end == network.output_id()) {
      return Refuse(partition, "a cut after ", name, " leaves a stage empty; list the cuts in ",
                    "the model's order, before its last segment");
    }
    ranges.push_back({std::exchange(begin, end), end});
  }
  ranges.push_back({begin, network.output_id()});
  return ranges;
}

}  // namespace

std::vector<SegmentRange> Balance(const std::vector<int64_t>& costs, int stages) {
  int64_t low = *std::max_element(costs.begin(), costs.end());
  int64_t high = std::reduce(costs.begin(), costs.end());
  while (low < high) {
    const int64_t limit = std::midpoint(low, high);
    if (Fill(costs, stages, limit).back().end == std::ssize(costs)) {
      high = limit;
    } else {
      low = limit + 1;
    }
  }
  return Fill(costs, stages, low);
}

absl::Status CheckPartition(const std::string& partition, int stages) {
  if (partition == "parameters" || partition == "uniform" || partition == "profile") {
    return absl::OkStatus();
  }
  if (!partition.starts_with(kAfter)) {
    return Refuse(partition, "must be parameters, uniform, profile or after:SEGMENT");
  }
  const int64_t named_stages = std::ssize(NamedCuts(partition)) + 1;
  if (named_stages == stages) return absl::OkStatus();
  return Refuse(partition, "makes ", named_stages, " stages, not ", stages,
                "; use --parallel pipeline=", named_stages, ", or name a cut between each two");
}

absl::StatusOr<std::vector<SegmentRange>> ChooseStages(
    const NetworkShape& network, const std::string& partition, int stages,
    const std::function<std::vector<int64_t>()>& profile) {
  const int segments = network.output_id();
  if (stages > segments) {
    return absl::InvalidArgumentError(
        absl::StrCat("--parallel pipeline=", stages, ": the model has only ", segments,
                     " segments to share out; use pipeline=", segments, " at most"));
  }
  if (partition.starts_with(kAfter)) return CutAfterNames(network, partition);
  if (partition == "profile" && stages > 1) return Balance(profile(), stages);
  std::vector<int64_t> costs;
  costs.reserve(segments);
  for (const SegmentShape& segment : network.segments) {
    costs.push_back(partition == "uniform" ? 1 : segment.parameters());
  }
  return Balance(costs, stages);
}

}  // namespace tessera
