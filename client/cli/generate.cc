#include <algorithm>
#include <iostream>

#include <absl/strings/str_format.h>

#include "client/cli/commands.h"
#include "client/cli/output_names.h"
#include "client/cli/progress_bar.h"
#include "common/files.h"
#include "common/limits.h"

namespace tessera::cli {

absl::Status Generate(const Client::Options& connection, v1::GenerateRequest request,
                      const GenerateOptions& options) {
  // The server refuses a count out of range, and says why.
  const int count = std::clamp(request.count(), 1, kMaxCount);
  const absl::StatusOr<OutputNames> names = OutputNames::Parse(options.out, count);
  if (!names.ok()) return names.status();
  for (int index = 0; index < count; ++index) {
    if (absl::Status status = CheckWritable(names->For(index)); !status.ok()) return status;
  }

  if (!options.preview.empty()) {
    if (absl::Status status = CheckWritable(options.preview); !status.ok()) return status;
    request.set_preview_interval(2);
  }

  ProgressBar bar;
  const auto show = [&](const v1::Progress& progress) {
    if (progress.queue_position() > 0) return bar.ShowPlace(progress.queue_position());
    bar.Update(progress.completed_steps(), progress.total_steps());
  };
  // Not worth the picture, should it fail.
  const auto preview = [&](const v1::Preview& rough) {
    WriteWhole(options.preview, rough.data()).IgnoreError();
  };
  const auto explain = [&](const absl::Status& cause) {
    bar.EndLine();
    std::cerr << "trying again: " << cause.message() << '\n';
  };
  const auto save = [&](const v1::Image& image, const std::string& file) {
    bar.EndLine();
    const std::string name = names->For(image.index());
    absl::Status status = WriteWhole(name, file);
    if (status.ok()) {
      std::cerr << absl::StrFormat("wrote %s (%dx%d, seed %d)\n", name, image.width(),
                                   image.height(), image.seed());
    }
    return status;
  };
  const absl::StatusOr<v1::Summary> summary =
      Client(connection).Generate(request, {show, save, preview, explain});
  if (!summary.ok()) return summary.status();
  for (const std::string& warning : summary->warnings())
    std::cerr << "warning: " << warning << '\n';
  return absl::OkStatus();
}

}  // namespace tessera::cli
