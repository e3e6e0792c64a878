// From a trace to a table of where its time went.
#pragma once

#include <string>
#include <vector>

#include "worker/diagnostics/report.h"
#include "worker/diagnostics/tracer.h"

namespace tessera::diagnostics {

// Demangled, and without its result, parameters, namespaces and lambdas. Template arguments stay,
// since they tell one elementwise kernel from another.
std::string ShortKernelName(const std::string& name);

// `launches` and `milliseconds` in all, and in `kernels` for each `name`, the largest time first.
// All are divided by `repeats`, the number of times that the trace holds the same work.
//
// A kernel may start before the one ahead of it on its stream has ended, and wait for it
// (programmatic dependent launch). It is charged only the time after that end.
Report KernelTable(std::vector<Launch> launches, int repeats);

// A line for each kernel, and one for their total.
std::string FormatKernelTable(const Report& table);

}  // namespace tessera::diagnostics
