#include "server/frontends/webui/webui_routes.h"

#include <utility>

#include "common/base/limits.h"
#include "server/frontends/http/http_call.h"
#include "server/frontends/http/questions.h"
#include "server/frontends/webui/caller.h"
#include "server/frontends/webui/catalog.h"
#include "server/frontends/webui/checkpoints.h"
#include "server/frontends/webui/options.h"
#include "server/requests/checks.h"

namespace tessera::server {
namespace {

Route WebUiAnswer(const absl::StatusOr<std::string>& key, std::function<std::string()> make) {
  return Question(key, WebUiError,
                  [make = std::move(make)](const auto&, const Answer& answer) { answer(make()); });
}

// Has the answer say what `list` makes of the message.
template <typename Message>
RequestProcessor::Reply<Message> Listing(const Answer& answer,
                                         std::function<nlohmann::json(const Message&)> list) {
  return Answering<Message>(answer, [list = std::move(list)](const Message& message) {
    // File names need not be UTF-8.
    return list(message).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  });
}

// A switch of checkpoints waits for no worker, so that a slow one cannot undo a later one.
void ChangeOptionsOf(RequestProcessor& processor, const std::string& key,
                     const std::shared_ptr<WebUiCaller>& caller, const std::string& body,
                     const Answer& answer) {
  const absl::StatusOr<nlohmann::json> object = ParseJsonObject(body);
  if (!object.ok()) return answer(object.status());
  absl::Status status;
  const JsonFields given(*object, status);
  const std::string title = CheckpointTitleIn(given, kCheckpointOption);
  const nlohmann::json changes = ReadOptionChanges(given);
  if (!status.ok()) return answer(status);
  const auto change = [=](const v1::ModelList& models) -> absl::StatusOr<std::string> {
    const absl::StatusOr<std::string> name = CheckpointTitled(kCheckpointOption, title, models);
    if (!name.ok()) return name.status();
    nlohmann::json all = changes;
    if (!name->empty()) all[kCheckpointOption] = *name;
    caller->ChangeOptions(all);
    return "null";
  };
  ListServedModels(processor, key, Answering<v1::ModelList>(answer, change));
}

// A txt2img or img2img body, while its model is looked up.
struct WebUiDraft {
  nlohmann::json body = nlohmann::json::object();
  nlohmann::json option_changes = nlohmann::json::object();  // The caller's, as the body arrived.
  ModelQuery query;

  absl::Status Read(const std::string& text) {
    absl::StatusOr<nlohmann::json> object = ParseJsonObject(text);
    if (!object.ok()) return object.status();
    body = *std::move(object);
    absl::StatusOr<ModelQuery> wanted =
        CheckpointQuery(body, option_changes.value(kCheckpointOption, ""));
    if (wanted.ok()) query = *wanted;
    return wanted.status();
  }
};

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
  RequestProcessor& processor = context_.processor;
  std::function<void(const std::string& key, const Answer&)> ask;
  if (const auto of_adapters = AdapterListAt(request.path)) {
    ask = [=, &processor](const std::string& name, const Answer& answer) {
      processor.ListAdapters(name, Listing(answer, of_adapters));
    };
  } else if (const auto of_model = ModelListAt(request.path)) {
    ask = [=, &processor](const std::string& name, const Answer& answer) {
      processor.GetModelInfo(name, caller->option_changes().value(kCheckpointOption, ""),
                             Listing(answer, of_model));
    };
  } else if (request.path == "/sdapi/v1/sd-models") {
    ask = [&processor](const std::string& name, const Answer& answer) {
      ListServedModels(processor, name, Listing<v1::ModelList>(answer, CheckpointList));
    };
  } else if (const nlohmann::json* fixed = FixedListAt(request.path);
             fixed != nullptr || request.path == "/sdapi/v1/options") {
    // Of the default model, so that a caller whose own is gone can still connect and switch.
    const auto list = [=](const v1::ModelInfo& model) {
      return fixed != nullptr ? *fixed : OptionsWith(caller->option_changes(), model.name());
    };
    ask = [list, &processor](const std::string& name, const Answer& answer) {
      processor.GetModelInfo(name, "", Listing<v1::ModelInfo>(answer, list));
    };
  }
  return ask ? Question(key, WebUiError, std::move(ask)) : Route();
}

Route WebUiRoutes::FindPost(const HttpRequest& request, const std::string& key,
                            const Caller& caller,
                            const std::function<AccessControl::Pass()>& enter) const {
  const std::string& path = request.path;
  if (path == "/sdapi/v1/txt2img" || path == "/sdapi/v1/img2img")
    return Generate(request, enter(), caller);
  if (path == "/sdapi/v1/options") {
    constexpr size_t kMostBytes = 1 << 20;
    const auto handle = [&processor = context_.processor, caller](
                            const std::string& name, HttpBody whole, const Answer& answer) {
      processor.parsers().Post({name}, [=, &processor, body = std::move(whole)] {
        ChangeOptionsOf(processor, name, caller, body.text, answer);
      });
    };
    return QuestionWithBody(enter(), kMostBytes, WebUiError, handle);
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
  const auto parse = [=, refiner = context_.refiner](WebUiDraft draft, const ChosenModel& model) {
    WebUiExtras extras;
    absl::Status status = ReadWebUiRequest(draft.body, is_img2img, std::move(draft.option_changes),
                                           model, refiner, call->request(), extras);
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
    FairExecutor* const parsers =
        std::ssize(whole.text) > kSmallRequestBytes ? &context_.processor.parsers() : nullptr;
    // Reading img2img means decoding its mask.
    FairExecutor* const executor = is_img2img ? &context_.processor.decoders() : parsers;
    const auto draft = std::make_shared<WebUiDraft>();
    draft->option_changes = caller->option_changes();
    const auto read_for = [=](const absl::StatusOr<ChosenModel>& model) {
      if (!model.ok()) return submit(model.status());
      call->Continue(
          executor, [=] { return parse(std::move(*draft), *model); }, submit);
    };
    call->Read(
        std::move(whole), reply, parsers,
        [draft](const HttpBody& body) { return draft->Read(body.text); },
        [=](const absl::Status& read) {
          read.ok() ? call->AwaitModel(std::move(draft->query), read_for) : submit(read);
        });
  };
  return route;
}

}  // namespace tessera::server
