#include <map>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>

#include "client/cli/commands.h"
#include "client/cli/models.h"
#include "client/cli/printing.h"
#include "client/cli/progress_bar.h"
#include "client/cli/prompt_batch.h"
#include "client/cli/prompts_file.h"
#include "client/cli/saving.h"

namespace tessera::cli {
namespace {

absl::Status GenerateOne(const Client& client, v1::GenerateRequest request,
                         Destination& destination, const GenerateOptions& options) {
  if (!options.preview.empty()) request.set_preview_interval(2);

  ProgressBar bar;
  Saver saver(destination);
  const auto show = [&](const v1::Progress& progress) {
    if (progress.queue_position() > 0) return bar.ShowPlace(progress.queue_position());
    bar.Update(progress.completed_steps(), progress.total_steps());
  };
  // Not worth the image, should it fail.
  const auto preview = [&, failed = false](const v1::Preview& rough) mutable {
    const absl::Status status = destination.WritePreview(rough.data());
    if (status.ok() || std::exchange(failed, true)) return;
    bar.EndLine();
    std::cerr << "no preview: " << status.message() << '\n';
  };
  const auto explain = [&](const absl::Status& cause) {
    bar.EndLine();
    SayRetry(cause);
  };
  const auto save = [&](const v1::Image& image, const std::string& file) {
    bar.EndLine();
    return saver.Take(image.index(), image, file);
  };
  const auto summary = client.Generate(request, {show, save, preview, explain});
  bar.EndLine();
  absl::Status outcome = saver.Finish(summary.status());
  if (summary.ok()) {
    SayWarnings(*summary);
    std::cerr << ApproximationsLine(summary->settings());
  }
  if (options.json)
    PrintJson(saver.Report(request.prompt(), summary.ok() ? &*summary : nullptr), kOneLine);
  return outcome;
}

// The model of each prompt, or with none that of the flag. They are kept in `by_name`.
absl::StatusOr<std::vector<const v1::ModelInfo*>> AskForModels(
    const Client& client, const std::string& of_flag, const std::vector<Prompt>& prompts,
    std::map<std::string, v1::ModelInfo>& by_name) {
  std::vector<const v1::ModelInfo*> models;
  const std::vector<Prompt> one(1);
  for (const Prompt& prompt : prompts.empty() ? one : prompts) {
    const std::string& name = prompt.settings ? prompt.settings->ModelOr(of_flag) : of_flag;
    if (!by_name.contains(name)) {
      absl::StatusOr<v1::ModelInfo> asked = client.GetModelInfoByName(name, SayRetry);
      if (!asked.ok()) {
        const std::string place = name == of_flag ? "" : absl::StrCat("line ", prompt.line, ": ");
        return absl::Status(asked.status().code(), absl::StrCat(place, asked.status().message()));
      }
      by_name[name] = *std::move(asked);
    }
    const v1::ModelInfo& model = *models.emplace_back(&by_name[name]);
    if (model.task() == models[0]->task()) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "line ", prompt.line, ": ", ShownName(model.name()), " is for ", TaskName(model.task()),
        ", and ", ShownName(models[0]->name()), " of line ", prompts[0].line, " for ",
        TaskName(models[0]->task()), "; a list makes either images or videos"));
  }
  return models;
}

}  // namespace

absl::Status Generate(const Client::Options& connection, v1::GenerateRequest request,
                      const GenerateOptions& options) {
  // First what is wrong whatever the model is, since the server may take long to answer.
  if (options.out) {
    const absl::StatusOr<OutputNames> names = OutputNames::Parse(*options.out, 1, 1);
    if (!names.ok()) return names.status();
  }
  absl::StatusOr<std::vector<Prompt>> prompts = std::vector<Prompt>();
  if (options.prompts) prompts = ReadPrompts(*options.prompts);
  if (!prompts.ok()) return prompts.status();

  const Client client(connection);
  std::map<std::string, v1::ModelInfo> by_name;
  const auto models = AskForModels(client, request.model(), *prompts, by_name);
  if (!models.ok()) return models.status();
  request.set_metadata(!options.no_metadata);
  absl::StatusOr<Destination> destination =
      Destination::Prepare(options, request, *models, *prompts);
  if (!destination.ok()) return destination.status();
  request.set_format(destination->names().format());
  if (options.prompts) return RunPromptBatch(connection, request, *prompts, *destination, options);
  return GenerateOne(client, std::move(request), *destination, options);
}

}  // namespace tessera::cli
