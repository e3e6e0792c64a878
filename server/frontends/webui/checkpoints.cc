#include "server/frontends/webui/checkpoints.h"

#include <algorithm>
#include <vector>

#include "common/job/checkpoint_names.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

absl::Status CheckIsCheckpoint(const v1::ModelStatus& model, const v1::ModelList& models) {
  if (!model.has_task() || model.name() == models.models(0).name()) return absl::OkStatus();
  return CheckMakesImages(model.name(), model.task());
}

}  // namespace

nlohmann::json CheckpointList(const v1::ModelList& models) {
  nlohmann::json list = nlohmann::json::array();
  for (const v1::ModelStatus& model : models.models()) {
    if (!CheckIsCheckpoint(model, models).ok()) continue;
    list.push_back({{"title", model.name()},
                    {"model_name", model.name()},
                    {"filename", model.name()},
                    {"hash", nullptr},
                    {"sha256", nullptr},
                    {"config", nullptr}});
  }
  return list;
}

std::string CheckpointTitleIn(const JsonFields& fields, const std::string& name) {
  const nlohmann::json& value = fields[name];
  if (!value.is_string() && IsOff(value)) return "";
  if (value.is_boolean()) fields.Refuse(name, "must be a text");
  std::string title = fields.Text(name);
  if (title.size() <= kMaxModelNameBytes) return title;
  fields.Refuse(name, "is too long");
  return "";
}

absl::StatusOr<std::string> CheckpointTitled(const std::string& field, const std::string& title,
                                             const v1::ModelList& models) {
  const std::vector<std::string> matches = CheckpointsNamed(title, models);
  if (matches.empty() && IsOff(title)) return std::string();
  if (matches.size() != 1) return Invalid(NoSuchModel(field, title, models, matches));
  const absl::Status usable = CheckIsCheckpoint(
      *std::ranges::find(models.models(), matches[0], &v1::ModelStatus::name), models);
  if (!usable.ok()) return usable;
  return matches[0];
}

absl::StatusOr<ModelQuery> CheckpointQuery(const nlohmann::json& body, const std::string& current) {
  absl::Status status;
  const JsonFields fields(body, status);
  const std::string title = CheckpointTitleIn(
      fields.Within("override_settings", fields["override_settings"]), kCheckpointOption);
  const bool has_others = !CheckpointTitleIn(fields, "hr_checkpoint_name").empty() ||
                          !CheckpointTitleIn(fields, "refiner_checkpoint").empty();
  if (!status.ok()) return status;
  if (title.empty() && !has_others) return ModelQuery{current};
  const auto choose = [title, current](const v1::ModelList& models) -> absl::StatusOr<std::string> {
    absl::StatusOr<std::string> name =
        CheckpointTitled(absl::StrCat("override_settings.", kCheckpointOption), title, models);
    if (name.ok() && name->empty()) return current;
    return name;
  };
  return ModelQuery{.choose = choose};
}

}  // namespace tessera::server
