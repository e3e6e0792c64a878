#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/topology/model_shape.h"

namespace tessera {

// Cuts segments with these costs into `stages` ranges, none empty, so that the costliest range
// costs as little as it can. There must be a segment for each stage.
std::vector<SegmentRange> Balance(const std::vector<int64_t>& costs, int stages);

// Whether `--partition` is well formed for this many stages.
absl::Status CheckPartition(const std::string& partition, int stages);

// The segments of each stage under `--partition`. `profile` returns each segment's measured time,
// and is called only if that is asked for.
absl::StatusOr<std::vector<SegmentRange>> ChooseStages(
    const NetworkShape& network, const std::string& partition, int stages,
    const std::function<std::vector<int64_t>()>& profile);

}  // namespace tessera
