#include "common/topology/partition.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

namespace tessera {
namespace {

// Where the first of `stages` ranges from `begin` ends if each is filled up to `limit` but leaves a
// segment for each later one. None if the limit is too low to reach the last segment.
std::optional<int> FirstEnd(const std::vector<int64_t>& costs, int begin, int stages,
                            int64_t limit) {
  std::optional<int> first_end;
  int end = begin;
  for (int later = stages - 1; later >= 0; --later) {
    for (int64_t cost = 0; end < std::ssize(costs) - later && cost + costs[end] <= limit;) {
      cost += costs[end++];
    }
    first_end = first_end.value_or(end);
  }
  return end == std::ssize(costs) ? first_end : std::nullopt;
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
    int end = network.size();
    while (end > 0 && !(network.segments[end - 1].name + ".").starts_with(name + ".")) --end;
    if (end == 0) {
      return Refuse(partition, "the model has no segment \"", name, "\"; name one such as ",
                    network.segments[network.segments.size() / 2].name, ", or a part of that name");
    }
    if (end <= begin || end == network.size()) {
      return Refuse(partition, "a cut after ", name, " leaves a stage empty; list the cuts in ",
                    "the model's order, before its last segment");
    }
    ranges.push_back({std::exchange(begin, end), end});
  }
  ranges.push_back({begin, network.size()});
  return ranges;
}

}  // namespace

std::vector<SegmentRange> Balance(const std::vector<int64_t>& costs, int stages) {
  std::vector<SegmentRange> ranges;
  // The rest is balanced anew after each stage, or one large segment would set the size of all.
  for (int begin = 0; stages > 0; --stages) {
    int64_t low = *std::max_element(costs.begin() + begin, costs.end());
    int64_t high = std::reduce(costs.begin() + begin, costs.end());
    while (low < high) {
      const int64_t limit = std::midpoint(low, high);
      if (FirstEnd(costs, begin, stages, limit)) {
        high = limit;
      } else {
        low = limit + 1;
      }
    }
    ranges.push_back({begin, FirstEnd(costs, begin, stages, low).value()});
    begin = ranges.back().end;
  }
  return ranges;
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
  const int segments = network.size();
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
  if (partition != "uniform") costs[0] += network.first_stage_parameters;
  return Balance(costs, stages);
}

}  // namespace tessera
