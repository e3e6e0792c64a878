#include "server/frontends/routes.h"

#include <memory>
#include <string_view>
#include <utility>

#include <absl/time/clock.h>
#include <nlohmann/json.hpp>

#include "common/base/limits.h"
#include "common/job/recipe.h"
#include "common/media/metadata.h"
#include "common/net/server/http_errors.h"
#include "server/frontends/http/http_call.h"
#include "server/frontends/http/origin.h"
#include "server/frontends/http/proto_json.h"
#include "server/frontends/http/questions.h"
#include "server/frontends/openai/images_reply.h"
#include "server/frontends/openai/models.h"
#include "server/frontends/openai/openapi.h"
#include "server/frontends/page/assets.h"
#include "server/requests/checks.h"
#include "server/requests/validation.h"

namespace tessera::server {
namespace {

// Room for a prompt with every byte escaped.
constexpr size_t kMaxTextBodyBytes = 1 << 20;

constexpr std::string_view kOpenAiModelPath = "/v1/models/";

constexpr char kPagePolicy[] =
    "default-src 'self'; img-src 'self' blob: data:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'";

Route Fixed(HttpHead head, std::string text) {
  return {[head = std::move(head), text = std::move(text)](const HttpBody&, const auto& reply) {
    reply->Send(head, text);
  }};
}

HttpHead TextHead(int status) { return {status, {{"Content-Type", "text/plain; charset=utf-8"}}}; }

Route Refusal(const absl::Status& status) { return Fixed(ErrorHead(status), ErrorJson(status)); }

std::string AuthorizationOf(const HttpRequest& request) {
  const std::string header = request.Header("authorization");
  return WebUiRoutes::Has(request.path) ? BasicAsBearer(header) : header;
}

std::string ModelInQuery(const HttpRequest& request) {
  const auto name = request.query.find("model");
  return name == request.query.end() ? "" : name->second;
}

absl::StatusOr<std::string> RecipeJson(const std::string& text, const ChosenModel& model) {
  const absl::StatusOr<Recipe> recipe = ReadRecipe(text, model.info, model.among);
  if (!recipe.ok()) return recipe.status();
  return absl::StrCat("{\"request\":", ToJson(recipe->request),
                      ",\"text\":", nlohmann::json(text).dump(),
                      ",\"left_out\":", nlohmann::json(recipe->left_out).dump(), "}");
}

// On one of the parsers. While the model is looked up, only the file's text is kept and counted.
void AnswerWithRecipe(RequestProcessor& processor, const std::string& key,
                      const std::string& fallback, const HttpBody& file, const Answer& answer) {
  absl::StatusOr<std::string> read = media::ReadSettings(file.text);
  const absl::Status status = read.ok() ? file.held->Resize(std::ssize(*read)) : read.status();
  if (!status.ok()) return answer(status);
  const auto text = std::make_shared<const std::string>(*std::move(read));
  const auto choose = [text, fallback](const v1::ModelList& models) {
    const std::string own = ModelOfRecipe(*text, models);
    return own.empty() ? fallback : own;
  };
  ChooseModel(processor, key, {.choose = choose},
              [=, &processor, held = file.held](const absl::StatusOr<ChosenModel>& model) {
                if (!model.ok()) return answer(model.status());
                processor.parsers().Post(
                    {key}, [text, answer, held, model] { answer(RecipeJson(*text, *model)); });
              });
}

}  // namespace

Routes::Routes(Context context)
    : context_(std::move(context)),
      is_loopback_(context_.address.IsLoopback()),
      start_seconds_(absl::ToUnixSeconds(absl::Now())) {}

absl::Status Routes::CheckCaller(const HttpRequest& request) const {
  if (context_.access.has_keys()) {
    // A browser keeps a password that it was given, and sends it for any site's page.
    if (AuthorizationOf(request) == request.Header("authorization") || request.method != "POST" ||
        CheckSameOrigin(request).ok()) {
      return absl::OkStatus();
    }
    return absl::PermissionDeniedError(
        "another site's page must send its key as `authorization: Bearer KEY`, not as a password");
  }
  absl::Status status = request.method == "POST" ? CheckSameOrigin(request) : absl::OkStatus();
  if (is_loopback_ && !context_.needs_client_certificate)
    status.Update(CheckHost(request, context_.address.host));
  return status;
}

absl::StatusOr<std::string> Routes::KeyOf(const HttpRequest& request) const {
  const absl::Status caller = CheckCaller(request);
  return caller.ok() ? context_.access.Authenticate(AuthorizationOf(request)) : caller;
}

AccessControl::Pass Routes::Enter(const HttpRequest& request) {
  const absl::Status caller = CheckCaller(request);
  return caller.ok() ? context_.access.Enter(AuthorizationOf(request))
                     : AccessControl::Pass{caller};
}

FairExecutor* Routes::ParsersFor(const HttpBody& body) const {
  return std::ssize(body.text) <= kSmallRequestBytes ? nullptr : &context_.processor.parsers();
}

// The stream is open from its headers on, and no body is kept for one that is refused.
template <typename Request, typename Response>
auto Routes::Open(const HttpRequest& request, Route& route) {
  AccessControl::Pass pass = Enter(request);
  route.upload = std::move(pass.upload);
  return std::make_shared<HttpCall<Request, Response>>(
      RequestId(request.Header("x-request-id")), std::move(pass), context_.processor, writers_);
}

template <typename Request, typename Response>
Route Routes::Mirror(const HttpRequest& request) {
  Route route = {.max_body_bytes = kMaxRequestBytes};
  const auto call = Open<Request, Response>(request, route);
  route.handle = [this, call](HttpBody&& whole, const std::shared_ptr<HttpReply>& reply) {
    FairExecutor* const parsers = ParsersFor(whole);
    call->Read(
        std::move(whole), reply, parsers,
        [call](const HttpBody& body) { return FromJson(body, call->request()); },
        [call](const absl::Status& admitted) {
          call->Submit(admitted,
                       {[](const Response& message) { return EventOf(ToJson(message)); }});
        });
  };
  return route;
}

Route Routes::Images(const HttpRequest& request, bool is_edit) {
  Route route = {.max_body_bytes = kMaxRequestBytes, .takes_forms = true};
  const auto call = Open<v1::GenerateRequest, v1::GenerateResponse>(request, route);
  const auto options = std::make_shared<ImagesOptions>(ImagesOptions{.is_edit = is_edit});
  const auto parse = [call, options](HttpBody body) {
    return ReadImagesRequest(std::move(body), *options, call->request());
  };
  const auto submit = [call, options](const absl::StatusOr<ChosenModel>& model) {
    v1::GenerateRequest& generate = call->request();
    const absl::Status admitted =
        model.ok() ? FitToModel(model->info, *options, generate) : model.status();
    call->Submit(admitted,
                 {ImagesRenderer(*options, generate.count()), options->is_stream, InImagesTerms});
  };
  const auto look_up = [call, submit](const absl::Status& parsed) {
    if (!parsed.ok()) return submit(parsed);
    call->AwaitModel(OpenAiModelQuery(call->request().model()), submit);
  };
  route.handle = [=, this](HttpBody&& whole, const std::shared_ptr<HttpReply>& reply) {
    // Reading an edit means decoding its mask.
    FairExecutor* const executor =
        is_edit && !whole.text.empty() ? &context_.processor.decoders() : ParsersFor(whole);
    call->Read(std::move(whole), reply, executor, parse, look_up);
  };
  return route;
}

Route Routes::OpenAiModels(const HttpRequest& request) {
  const auto render = [path = request.path, created = start_seconds_](
                          const v1::ModelList& models) -> absl::StatusOr<std::string> {
    if (!path.starts_with(kOpenAiModelPath)) return ModelListJson(models, created);
    const auto name = OpenAiModelNamed(path.substr(kOpenAiModelPath.size()), models);
    if (!name.ok()) return name.status();
    return ModelJson(*name, created);
  };
  return Question(
      KeyOf(request), OwnError, [this, render](const std::string& key, const Answer& answer) {
        ListServedModels(context_.processor, key, Answering<v1::ModelList>(answer, render));
      });
}

Route Routes::Tokens(const HttpRequest& request) {
  const auto handle = [this](const std::string& key, HttpBody whole, const Answer& answer) {
    FairExecutor* const parsers = ParsersFor(whole);
    auto count = [this, key, body = std::move(whole), answer] {
      v1::CountTokensRequest asked;
      if (const absl::Status read = FromJson(body, asked); !read.ok()) return answer(read);
      context_.processor.CountTokens(key, std::move(asked),
                                     Answering<v1::TokenCount>(answer, ToJson));
    };
    parsers != nullptr ? parsers->Post({key}, std::move(count)) : count();
  };
  return QuestionWithBody(Enter(request), kMaxTextBodyBytes, OwnError, handle);
}

Route Routes::RecipeOfFile(const HttpRequest& request) {
  const auto handle = [&processor = context_.processor, fallback = ModelInQuery(request)](
                          const std::string& key, HttpBody whole, const Answer& answer) {
    processor.parsers().Post({key}, [=, &processor, file = std::move(whole)] {
      AnswerWithRecipe(processor, key, fallback, file, answer);
    });
  };
  Route route = QuestionWithBody(Enter(request), kMaxRequestBytes, OwnError, handle);
  route.takes_file = true;
  return route;
}

// These three return a route without a handler for a path that is not theirs.
Route Routes::FindNativeGet(const HttpRequest& request) {
  std::function<void(const std::string& key, const Answer&)> ask;
  if (request.path == "/api/model") {
    ask = [this, name = ModelInQuery(request)](const std::string& key, const Answer& answer) {
      context_.processor.GetModelInfo(key, name, Answering<v1::ModelInfo>(answer, ToJson));
    };
  } else if (request.path == "/api/model-list") {
    ask = [this](const std::string& key, const Answer& answer) {
      context_.processor.ListModels(key, Answering<v1::ModelList>(answer, ToJson));
    };
  } else if (request.path == "/api/adapters") {
    ask = [this](const std::string& key, const Answer& answer) {
      context_.processor.ListAdapters(key, Answering<v1::AdapterList>(answer, ToJson));
    };
  } else if (request.path == "/api/cluster") {
    ask = [this](const std::string&, const Answer& answer) {
      context_.loop.Post([this, answer] { answer(ToJson(context_.coordinator.Describe())); });
    };
  }
  return ask ? Question(KeyOf(request), OwnError, std::move(ask)) : Route();
}

Route Routes::FindGet(const HttpRequest& request) {
  const std::string& path = request.path;
  if (path == "/metrics") {
    const absl::Status admitted =
        context_.access.Authenticate(request.Header("authorization")).status();
    if (!admitted.ok()) return Refusal(admitted);
    return Fixed(MetricsHead(), context_.metrics.Render());
  }
  if (path.starts_with("/api/")) return FindNativeGet(request);
  if (path == "/openapi.json") return Fixed(JsonHead(), OpenApiDocument());
  if (path == "/v1/models" || path.starts_with(kOpenAiModelPath)) return OpenAiModels(request);
  const WebAsset* asset = FindWebAsset(path);
  if (asset == nullptr) return {};
  return Fixed({.headers = {{"Content-Type", std::string(asset->content_type)},
                            {"Content-Security-Policy", kPagePolicy}}},
               std::string(asset->body));
}

Route Routes::FindPost(const HttpRequest& request) {
  const std::string& path = request.path;
  if (path == "/api/generate") return Mirror<v1::GenerateRequest, v1::GenerateResponse>(request);
  if (path == "/api/complete") return Mirror<v1::CompleteRequest, v1::CompleteResponse>(request);
  if (path == "/api/tokens") return Tokens(request);
  if (path == "/api/recipe") return RecipeOfFile(request);
  if (path == "/v1/images/generations") return Images(request, /*is_edit=*/false);
  if (path == "/v1/images/edits") return Images(request, /*is_edit=*/true);
  return {};
}

Route Routes::Probe(absl::Status Probes::Health::*aspect, const char* text) const {
  const auto handle = [=, this](const HttpBody&, const std::shared_ptr<HttpReply>& reply) {
    context_.probes.Check([=](const Probes::Health& health) {
      const absl::Status& status = health.*aspect;
      reply->Send(TextHead(status.ok() ? 200 : 503),
                  absl::StrCat(status.ok() ? text : status.message(), "\n"));
      return false;
    });
  };
  return {.handle = handle, .may_half_close = true};  // As netcat does.
}

Route Routes::Find(const HttpRequest& request) {
  Route route = Dispatch(request);
  route.is_authenticated = (request.has_client_certificate || !context_.needs_client_certificate) &&
                           context_.access.Authenticate(AuthorizationOf(request)).ok();
  return route;
}

Route Routes::Dispatch(const HttpRequest& request) {
  const bool is_get = request.method == "GET" || request.method == "HEAD";
  if (is_get && request.path == "/healthz") return Probe(&Probes::Health::liveness, "ok");
  if (is_get && request.path == "/readyz") return Probe(&Probes::Health::readiness, "ready");
  if (context_.needs_client_certificate && !request.has_client_certificate) {
    return Refusal(absl::PermissionDeniedError(
        "this server needs a client certificate from one of its authorities"));
  }
  if (WebUiRoutes::Has(request.path))
    return webui_.Find(request, KeyOf(request), [&] { return Enter(request); });
  Route route;
  if (is_get) route = FindGet(request);
  if (request.method == "POST") route = FindPost(request);
  if (route.handle) return route;
  return Refusal(absl::NotFoundError(
      absl::StrCat("there is no route ", Quoted(request.method + " " + request.path))));
}

}  // namespace tessera::server
