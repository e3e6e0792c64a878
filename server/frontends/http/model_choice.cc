#include "server/frontends/http/model_choice.h"

#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/text.h"
#include "common/net/server/http_errors.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

// Unlike Quoted, it keeps the letters of any script, and has room for a folder.
std::string QuotedModel(const std::string& name) {
  constexpr size_t kShownBytes = 200;
  return absl::StrCat("\"", OneLine(name.substr(0, kShownBytes)), "\"");
}

std::string SomeModelNames(const std::vector<std::string>& names) {
  constexpr size_t kShownBytes = 1000;
  std::string text;
  size_t shown = 0;
  for (; shown < names.size() && text.size() < kShownBytes; ++shown)
    absl::StrAppend(&text, shown > 0 ? ", " : "", names[shown]);
  return shown == names.size() ? text : absl::StrCat(text, " and ", names.size() - shown, " more");
}

void DescribeChosenModel(RequestProcessor& processor, const std::string& key,
                         const std::string& name, v1::ModelList among,
                         RequestProcessor::Reply<ChosenModel> reply) {
  processor.GetModelInfo(key, name,
                         [among = std::move(among),
                          reply = std::move(reply)](const absl::StatusOr<v1::ModelInfo>& info) {
                           info.ok() ? reply(ChosenModel{*info, among}) : reply(info.status());
                         });
}

}  // namespace

void ChooseModel(RequestProcessor& processor, const std::string& key, ModelQuery query,
                 RequestProcessor::Reply<ChosenModel> reply) {
  if (!query.choose) return DescribeChosenModel(processor, key, query.name, {}, std::move(reply));
  processor.ListModels(
      key, [&processor, key, choose = std::move(query.choose),
            reply = std::move(reply)](const absl::StatusOr<v1::ModelList>& models) {
        const absl::StatusOr<std::string> name = models.ok() ? choose(*models) : models.status();
        if (!name.ok()) return reply(name.status());
        DescribeChosenModel(processor, key, *name, *models, reply);
      });
}

void ListServedModels(RequestProcessor& processor, const std::string& key,
                      RequestProcessor::Reply<v1::ModelList> reply) {
  processor.GetModelInfo(
      key, "",
      [&processor, key, reply = std::move(reply)](const absl::StatusOr<v1::ModelInfo>& model) {
        model.ok() ? processor.ListModels(key, reply) : reply(model.status());
      });
}

std::string NoSuchModel(const std::string& field, const std::string& given,
                        const v1::ModelList& models, const std::vector<std::string>& matches) {
  const std::string subject = absl::StrCat(field, " ", QuotedModel(given), ": ");
  if (!matches.empty())
    return absl::StrCat(subject, "could be any of ", SomeModelNames(matches),
                        " (give one of them)");
  std::vector<std::string> names;
  for (const v1::ModelStatus& model : models.models()) names.push_back(model.name());
  if (names.size() == 1) return absl::StrCat(subject, "this server has only ", names[0]);
  return absl::StrCat(subject, "must be one of ", SomeModelNames(names), DidYouMean(given, names));
}

absl::Status CheckMakesImages(const std::string& name, v1::Task task) {
  if (task == v1::TASK_IMAGE) return absl::OkStatus();
  return Invalid("model ", QuotedModel(name), " makes ",
                 task == v1::TASK_VIDEO ? "videos: use /api/generate" : "text: use /api/complete",
                 " or gRPC");
}

absl::Status WithLoadFailureStatus(const absl::Status& error) {
  return absl::IsFailedPrecondition(error) ? WithHttpStatus(424, WithParam("model", error)) : error;
}

}  // namespace tessera::server
