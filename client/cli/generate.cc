#include <algorithm>
#include <iostream>

#include <absl/strings/str_format.h>

#include "client/cli/commands.h"
#include "client/cli/output_names.h"
#include "client/cli/progress_bar.h"
#include "common/files.h"
#include "common/limits.h"

namespace tessera::cli {

absl::Status Generate(const Client& client, const v1::GenerateRequest& request,
                      const std::string& out) {
  // The server refuses a count out of range, and says why.
  const int count = std::clamp(request.count(), 1, kMaxCount);
  const absl::StatusOr<OutputNames> names = OutputNames::Parse(out, count);
  if (!names.ok()) return names.status();
  for (int index = 0; index < count; ++index) {
    if (absl::Status status = CheckWritable(names->For(index)); !status.ok()) return status;
  }

  ProgressBar bar;
  const auto show = [&](const v1::Progress& progress) {
    bar.Update(progress.completed_steps(), progress.total_steps());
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
  const absl::StatusOr<v1::Summary> summary = client.Generate(request, {show, save});
  if (!summary.ok()) return summary.status();
  for (const std::string& warning : summary->warnings())
    std::cerr << "warning: " << warning << '\n';
  return absl::OkStatus();
}

}  // namespace tessera::cli
