#include "worker/parallel/partition.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include <absl/strings/str_cat.h>

namespace tessera::parallel {
namespace {

// Fills each range up to `limit`, but leaves a segment for each later one. The last range ends
// short of the last segment if the limit is too low.
std::vector<nn::SegmentRange> Fill(const std::vector<int64_t>& costs, int stages, int64_t limit) {
  std::vector<nn::SegmentRange> ranges;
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

}  // namespace

std::vector<nn::SegmentRange> Partition(const std::vector<int64_t>& costs, int stages) {
  if (stages > std::ssize(costs)) {
    throw std::invalid_argument(absl::StrCat("--parallel pipeline=", stages,
                                             ": the model has only ", costs.size(),
                                             " segments to share out"));
  }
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

}  // namespace tessera::parallel
