#include <iostream>
#include <utility>
#include <vector>

#include "client/cli/commands.h"
#include "client/cli/output_names.h"
#include "client/cli/progress_bar.h"
#include "client/cli/prompt_batch.h"
#include "client/cli/prompts_file.h"
#include "client/cli/saving.h"
#include "common/files.h"

namespace tessera::cli {
namespace {

absl::Status GenerateFromFile(const Client::Options& connection, v1::GenerateRequest request,
                              const GenerateOptions& options) {
  const absl::StatusOr<std::vector<Prompt>> prompts = ReadPrompts(*options.prompts);
  if (!prompts.ok()) return prompts.status();
  // A file that happens to hold one prompt gets numbered names like any other.
  const auto names = OutputNames::Parse(options.out, /*count=*/2);
  if (!names.ok()) return names.status();
  const int pictures = static_cast<int>(prompts->size()) * PictureCount(request);
  if (absl::Status status = CheckAllWritable(*names, pictures); !status.ok()) return status;
  request.set_format(names->format());
  return RunPromptBatch(connection, request, *prompts, *names, options.concurrency);
}

}  // namespace

absl::Status Generate(const Client::Options& connection, v1::GenerateRequest request,
                      const GenerateOptions& options) {
  if (options.prompts) return GenerateFromFile(connection, std::move(request), options);
  const int count = PictureCount(request);
  const absl::StatusOr<OutputNames> names = OutputNames::Parse(options.out, count);
  if (!names.ok()) return names.status();
  if (absl::Status status = CheckAllWritable(*names, count); !status.ok()) return status;
  request.set_format(names->format());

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
    return SavePicture(names->For(image.index()), image, file);
  };
  const absl::StatusOr<v1::Summary> summary =
      Client(connection).Generate(request, {show, save, preview, explain});
  if (!summary.ok()) return summary.status();
  for (const std::string& warning : summary->warnings())
    std::cerr << "warning: " << warning << '\n';
  return absl::OkStatus();
}

}  // namespace tessera::cli
