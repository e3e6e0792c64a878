#include "server/frontends/webui/webui_routes.h"

#include <utility>

#include "common/base/limits.h"
#include "server/frontends/http/http_call.h"
#include "server/frontends/http/questions.h"
#include "server/frontends/webui/caller.h"
#include "server/frontends/webui/catalog.h"
#include "server/frontends/webui/options.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

Route WebUiAnswer(const absl::StatusOr<std::string>& key, std::function<std::string()> make) {
  return Question(key, WebUiError,
                  [make = std::move(make)](const auto&, const Answer& answer) { answer(make()); });
}

absl::StatusOr<std::string> ChangeOptionsOf(const std::shared_ptr<WebUiCaller>& caller,
                                            const std::string& body, const v1::ModelInfo& model) {
  const absl::StatusOr<nlohmann::json> object = ParseJsonObject(body);
  if (!object.ok()) return object.status();
  absl::Status status;
  const nlohmann::json changes = ReadOptionChanges({*object, status}, model);
  if (!status.ok()) return status;
  caller->ChangeOptions(changes);
  return "null";
}

}  // namespace

bool WebUiRoutes::Has(const std::string& path) {
  return path.starts_with("/sdapi/") || path.starts_with("/controlnet/") ||
         path == "/internal/ping" || path == "/queue/status";
}

Route WebUiRoutes::Find(const HttpRequest& request, const absl::StatusOr<std::string>& key,
                        const std::function<AccessControl::Pass()>& enter) {
  if (!key.ok()) return WebUiAnswer(key, nullptr);
  Caller& caller = callers_[*key];
  if (!caller) caller = std::make_shared<WebUiCaller>();
  Route route;
  if (request.method == "GET" || request.method == "HEAD") route = FindGet(request, *key, caller);
  if (request.method == "POST") route = FindPost(request, *key, caller, enter);
  if (route.handle) return route;
  return WebUiAnswer(absl::NotFoundError(absl::StrCat("there is no route ",
                                                      Quoted(request.method + " " + request.path))),
                     nullptr);
}

Route WebUiRoutes::FindGet(const HttpRequest& request, const std::string& key,
                           const Caller& caller) const {
  if (request.path == "/sdapi/v1/progress") {
    const auto skip = request.query.find("skip_current_image");
    const bool with_preview = skip == request.query.end() || IsOff(skip->second);
    return WebUiAnswer(key, [=] { return caller->ProgressJson(with_preview); });
  }
  if (const auto list = AdapterListAt(request.path)) {
    return Question(key, WebUiError, [list, this](const std::string& name, const Answer& answer) {
      context_.processor.ListAdapters(name, [=](const absl::StatusOr<v1::AdapterList>& adapters) {
        if (!adapters.ok()) return answer(adapters.status());
        // File names need not be UTF-8.
        answer(list(*adapters).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
      });
    });
  }
  auto list = ModelListAt(request.path);
  if (request.path == "/sdapi/v1/options")
    list = [caller](const auto& model) { return OptionsWith(caller->option_changes(), model); };
  if (!list) return {};
  return Question(key, WebUiError, [list, this](const std::string&, const Answer& answer) {
    context_.loop.Post([list, answer, &model = context_.coordinator.model()] {
      if (!model.ok()) return answer(model.status());
      answer(list(*model).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
    });
  });
}

Route WebUiRoutes::FindPost(const HttpRequest& request, const std::string& key,
                            const Caller& caller,
                            const std::function<AccessControl::Pass()>& enter) const {
  const std::string& path = request.path;
  if (path == "/sdapi/v1/txt2img" || path == "/sdapi/v1/img2img")
    return Generate(request, enter(), caller);
  if (path == "/sdapi/v1/options") {
    constexpr size_t kMostBytes = 1 << 20;
    return QuestionWithBody(
        enter(), kMostBytes, WebUiError,
        FromBodyAndModel(context_.loop, context_.coordinator, context_.processor.parsers(),
                         std::bind_front(ChangeOptionsOf, caller)));
  }
  if (path == "/sdapi/v1/interrupt") {
    return WebUiAnswer(key, [caller] {
      caller->Interrupt();
      return "{}";
    });
  }
  if (path == "/sdapi/v1/png-info") {
    const auto handle = [this](const std::string& name, HttpBody whole, const Answer& answer) {
      context_.processor.parsers().Post(
          {name}, [body = std::move(whole), answer] { answer(PngInfoJson(body.text)); });
    };
    return QuestionWithBody(enter(), kMaxRequestBytes, WebUiError, handle);
  }
  // The folders are read anew for each list.
  if (path.starts_with("/sdapi/v1/refresh-")) return WebUiAnswer(key, [] { return "null"; });
  return {};
}

Route WebUiRoutes::Generate(const HttpRequest& request, AccessControl::Pass pass,
                            const Caller& caller) const {
  const bool is_img2img = request.path.ends_with("/img2img");
  Route route = {.max_body_bytes = kMaxRequestBytes, .upload = std::move(pass.upload)};
  const auto call = std::make_shared<HttpCall<v1::GenerateRequest, v1::GenerateResponse>>(
      RequestId(request.Header("x-request-id")), std::move(pass), context_.processor,
      context_.writers);
  const auto generation = std::make_shared<WebUiGeneration>();
  const auto parse = [=](const absl::StatusOr<v1::ModelInfo>& model, HttpBody body) {
    if (!model.ok()) return model.status();
    const auto object = ParseJsonObject(std::exchange(body.text, ""));
    if (!object.ok()) return object.status();
    WebUiExtras extras;
    absl::Status status = ReadWebUiRequest(*object, is_img2img, caller->option_changes(), *model,
                                           call->request(), extras);
    if (!status.ok()) return status;
    caller->ChangeOptions(extras.lasting_changes);
    generation->set_extras(std::move(extras));
    return status;
  };
  const auto record = [generation](const v1::GenerateResponse& message) {
    generation->Record(message);
    return std::string();
  };
  const auto conclude = [caller, generation](const absl::Status& outcome) {
    caller->Remove(generation);
    return generation->Conclude(outcome);
  };
  const auto submit = [=](const absl::Status& admitted) {
    call->Submit(admitted, {.render = record, .is_stream = false, .conclude = conclude});
  };
  route.handle = [=, this](HttpBody&& whole, const std::shared_ptr<HttpReply>& reply) {
    caller->Add(generation, [weak = std::weak_ptr(call)] {
      if (const auto open = weak.lock()) open->Cancel();
    });
    FairExecutor* executor = nullptr;
    if (std::ssize(whole.text) > kSmallRequestBytes) executor = &context_.processor.parsers();
    // Reading img2img means decoding its mask.
    if (is_img2img && !whole.text.empty()) executor = &context_.processor.decoders();
    context_.loop.Post([=, this, body = std::move(whole)]() mutable {
      call->Read(std::move(body), reply, executor,
                 std::bind_front(parse, context_.coordinator.model()), submit);
    });
  };
  return route;
}

}  // namespace tessera::server
