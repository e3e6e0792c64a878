#include "client/cli/models.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "client/cli/commands.h"
#include "common/base/text.h"

namespace tessera::cli {
namespace {

std::string ModelStateName(v1::ModelState state) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::ModelState_Name(state), "MODEL_STATE_"));
}

}  // namespace

std::string TaskName(v1::Task task) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::Task_Name(task), "TASK_"));
}

Json ModelsJson(const std::vector<v1::ModelStatus>& models) {
  Json list = Json::array();
  for (const v1::ModelStatus& model : models) {
    list.push_back({{"name", model.name()},
                    {"state", ModelStateName(model.state())},
                    {"task", model.has_task() ? Json(TaskName(model.task())) : Json()},
                    {"pipeline", model.has_pipeline() ? Json(model.pipeline()) : Json()},
                    {"error", model.error().empty() ? Json() : Json(model.error())}});
  }
  return list;
}

std::string ModelsTable(const std::vector<v1::ModelStatus>& models) {
  std::vector<TableRow> rows = {{"model", "state", "task", "pipeline", ""}};
  std::string failures;
  for (const v1::ModelStatus& model : models) {
    rows.push_back({ShownName(model.name()),
                    absl::StrReplaceAll(ModelStateName(model.state()), {{"_", " "}}),
                    model.has_task() ? TaskName(model.task()) : "-",
                    model.has_pipeline() ? ShownName(model.pipeline()) : "-",
                    rows.size() == 1 ? "(default)" : ""});
    if (model.error().empty()) continue;
    const std::string reason(absl::StripPrefix(model.error(), "model " + model.name() + ": "));
    absl::StrAppend(&failures, ShownName(model.name()), " failed: ", ShownText(OneLine(reason)),
                    "\n");
  }
  return Tabulate(rows, Alignment::kLeft) + failures;
}

absl::Status ShowModels(const Client::Options& connection, bool json) {
  const absl::StatusOr<v1::ModelList> list = Client(connection).ListModels(SayRetry);
  if (absl::IsUnimplemented(list.status())) {
    return absl::UnimplementedError(
        "the server is an earlier release, with one model, which `tessera status` shows");
  }
  if (!list.ok()) return list.status();
  const std::vector<v1::ModelStatus> models(list->models().begin(), list->models().end());
  if (json) {
    PrintJson({{"models", ModelsJson(models)}});
  } else {
    std::cout << ModelsTable(models);
  }
  return absl::OkStatus();
}

}  // namespace tessera::cli
