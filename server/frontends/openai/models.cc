#include "server/frontends/openai/models.h"

#include <functional>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <nlohmann/json.hpp>

#include "common/base/text.h"
#include "common/net/server/http_errors.h"

namespace tessera::server {
namespace {

bool NamesGptImage(const std::string& name) {
  return absl::StartsWithIgnoreCase(name, "gpt-image-") ||
         absl::StartsWithIgnoreCase(name, "chatgpt-image-");
}

nlohmann::json ModelObject(const std::string& name, int64_t created) {
  return {{"id", AsUtf8(name)}, {"object", "model"}, {"created", created}, {"owned_by", "tessera"}};
}

}  // namespace

bool NamesDallE(const std::string& given) {
  return absl::StartsWithIgnoreCase(absl::StripLeadingAsciiWhitespace(given), "dall-e-");
}

absl::StatusOr<std::string> OpenAiModelNamed(const std::string& given,
                                             const v1::ModelList& models) {
  const std::string name(absl::StripAsciiWhitespace(given));
  const std::string loose = LooseName(name);
  std::vector<std::string> matches;
  for (const v1::ModelStatus& model : models.models()) {
    if (model.name() == given) return given;
    if (LooseName(model.name()) == loose) matches.push_back(model.name());
  }
  if (matches.size() == 1) return matches[0];
  if (matches.empty() && (name.empty() || NamesDallE(name) || NamesGptImage(name)))
    return models.models(0).name();
  return WithParam("model", absl::NotFoundError(NoSuchModel("model", name, models, matches)));
}

ModelQuery OpenAiModelQuery(const std::string& given) {
  if (given.empty()) return {};
  return {.choose = std::bind_front(OpenAiModelNamed, given.substr(0, kMaxModelNameBytes))};
}

std::string ModelJson(const std::string& name, int64_t created) {
  return ModelObject(name, created).dump();
}

std::string ModelListJson(const v1::ModelList& models, int64_t created) {
  nlohmann::json data = nlohmann::json::array();
  for (const v1::ModelStatus& model : models.models())
    data.push_back(ModelObject(model.name(), created));
  return nlohmann::json{{"object", "list"}, {"data", data}}.dump();
}

}  // namespace tessera::server
