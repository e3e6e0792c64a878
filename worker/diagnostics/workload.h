// The words for what a tool has measured, alike in all their reports.
#pragma once

#include <string>

#include "worker/diagnostics/report.h"
#include "worker/engine/dry_run.h"

namespace tessera::diagnostics {

// The model, its types, the layout, the rank and the size, which is 0 for a text.
Report WorkloadOf(const engine::Setup& setup, const engine::OutputSize& size);

// Of a report that has those fields: "rank 2 of cfg=2,patch=4 at 1024x1024".
std::string DescribeRank(const Report& workload);
// Likewise: "sdxl, bf16 with fp8".
std::string DescribeModel(const Report& workload);

}  // namespace tessera::diagnostics
