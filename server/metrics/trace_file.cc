#include "server/metrics/trace_file.h"

#include <absl/strings/str_format.h>

namespace tessera::server {

TraceFile::TraceFile(const std::filesystem::path& file, int ranks) : out_(file) {
  for (int rank = 0; rank < ranks; ++rank) {
    out_ << absl::StreamFormat(
        R"(%s{"ph":"M","name":"process_name","pid":%d,"args":{"name":"rank %d"}})",
        rank == 0 ? "[\n" : ",\n", rank, rank);
  }
}

TraceFile::~TraceFile() { out_ << "\n]\n"; }

// The names are the worker's own literals, which need no escaping.
void TraceFile::Add(int rank, const worker::v1::PlanDone& report) {
  for (const worker::v1::Span& span : report.spans()) {
    out_
        << ",\n"
        << absl::StreamFormat(
               R"({"ph":"X","name":"%s","pid":%d,"tid":%d,"ts":%.3f,"dur":%.3f,"args":{"plan":%d}})",
               span.name(), rank, rank, 1e6 * span.start_seconds(), 1e6 * span.seconds(),
               report.sequence());
  }
  out_.flush();
}

}  // namespace tessera::server
