#include "server/frontends/routes.h"

#include <memory>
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
#include "server/frontends/openai/openapi.h"
#include "server/frontends/page/assets.h"
#include "server/requests/checks.h"
#include "server/requests/validation.h"

namespace tessera::server {
namespace {

// Room for a prompt with every byte escaped.
constexpr size_t kMaxTextBodyBytes = 1 << 20;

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

template <typename Message>
RequestProcessor::Reply<Message> InJson(const Answer& answer) {
  return [answer](const absl::StatusOr<Message>& message) {
    message.ok() ? answer(ToJson(*message)) : answer(message.status());
  };
}

absl::StatusOr<std::string> RecipeJson(const std::string& file, const v1::ModelInfo& model) {
  const absl::StatusOr<std::string> text = media::ReadSettings(file);
  const absl::StatusOr<Recipe> recipe = text.ok() ? ReadRecipe(*text, model) : text.status();
  if (!recipe.ok()) return recipe.status();
  return absl::StrCat("{\"request\":", ToJson(recipe->request),
                      ",\"text\":", nlohmann::json(*text).dump(),
                      ",\"left_out\":", nlohmann::json(recipe->left_out).dump(), "}");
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

Route Routes::Ask(const HttpRequest& request, Query query) const {
  return Question(KeyOf(request), OwnError,
                  [this, query = std::move(query)](const std::string&, const Answer& answer) {
                    context_.loop.Post([query, answer] { answer(query()); });
                  });
}

Routes::Query Routes::OfModel(
    std::function<absl::StatusOr<std::string>(const v1::ModelInfo&)> query) const {
  return [&model = context_.coordinator.model(), query = std::move(query)] {
    return model.ok() ? query(*model) : model.status();
  };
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
  const auto submit = [call, options, &loop = context_.loop,
                       &model = context_.coordinator.model()](const absl::Status& parsed) {
    loop.Post([call, options, &model, admitted = parsed]() mutable {
      v1::GenerateRequest& generate = call->request();
      if (admitted.ok())
        admitted = model.ok() ? FitToModel(*model, *options, generate) : model.status();
      call->Submit(admitted,
                   {ImagesRenderer(*options, generate.count()), options->is_stream, InImagesTerms});
    });
  };
  route.handle = [=, this](HttpBody&& whole, const std::shared_ptr<HttpReply>& reply) {
    // Reading an edit means decoding its mask.
    FairExecutor* const executor =
        is_edit && !whole.text.empty() ? &context_.processor.decoders() : ParsersFor(whole);
    call->Read(std::move(whole), reply, executor, parse, submit);
  };
  return route;
}

Route Routes::Adapters(const HttpRequest& request) {
  return Question(KeyOf(request), OwnError, [this](const std::string& key, const Answer& answer) {
    context_.processor.ListAdapters(key, InJson<v1::AdapterList>(answer));
  });
}

Route Routes::Tokens(const HttpRequest& request) {
  const auto handle = [this](const std::string& key, HttpBody whole, const Answer& answer) {
    FairExecutor* const parsers = ParsersFor(whole);
    auto count = [this, key, body = std::move(whole), answer] {
      v1::CountTokensRequest asked;
      if (const absl::Status read = FromJson(body, asked); !read.ok()) return answer(read);
      context_.processor.CountTokens(key, std::move(asked), InJson<v1::TokenCount>(answer));
    };
    parsers != nullptr ? parsers->Post({key}, std::move(count)) : count();
  };
  return QuestionWithBody(Enter(request), kMaxTextBodyBytes, OwnError, handle);
}

Route Routes::RecipeOfFile(const HttpRequest& request) {
  Route route = QuestionWithBody(Enter(request), kMaxRequestBytes, OwnError,
                                 FromBodyAndModel(context_.loop, context_.coordinator,
                                                  context_.processor.parsers(), RecipeJson));
  route.takes_file = true;
  return route;
}

// These two return a route without a handler for a path that is not theirs.
Route Routes::FindGet(const HttpRequest& request) {
  const std::string& path = request.path;
  if (path == "/metrics") {
    const absl::Status admitted =
        context_.access.Authenticate(request.Header("authorization")).status();
    if (!admitted.ok()) return Refusal(admitted);
    return Fixed(MetricsHead(), context_.metrics.Render());
  }
  if (path == "/api/model") return Ask(request, OfModel(ToJson));
  if (path == "/api/adapters") return Adapters(request);
  if (path == "/openapi.json") return Fixed(JsonHead(), OpenApiDocument());
  if (path == "/api/cluster")
    return Ask(request, [this] { return ToJson(context_.coordinator.Describe()); });
  if (path == "/v1/models") {
    return Ask(request,
               OfModel([this](const auto& model) { return ModelListJson(model, start_seconds_); }));
  }
  if (const std::string_view models = "/v1/models/"; path.starts_with(models)) {
    const auto query = [this, id = path.substr(models.size())](
                           const v1::ModelInfo& model) -> absl::StatusOr<std::string> {
      if (absl::Status named = CheckModelName(id, model); !named.ok()) return named;
      return ModelJson(model, start_seconds_);
    };
    return Ask(request, OfModel(query));
  }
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
