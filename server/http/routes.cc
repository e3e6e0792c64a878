#include "server/http/routes.h"

#include <memory>
#include <utility>

#include <absl/time/clock.h>

#include "common/limits.h"
#include "server/api/checks.h"
#include "server/api/validation.h"
#include "server/http/errors.h"
#include "server/http/http_call.h"
#include "server/http/images_reply.h"
#include "server/http/origin.h"
#include "server/http/proto_json.h"
#include "server/web/assets.h"

namespace tessera::server {
namespace {

// Room for two prompts with every byte escaped.
constexpr size_t kMaxTextBodyBytes = 1 << 20;
constexpr size_t kQuickBodyBytes = 16 << 10;

constexpr char kPagePolicy[] =
    "default-src 'self'; img-src 'self' blob: data:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'";

Route Fixed(HttpHead head, std::string text) {
  return {[head = std::move(head), text = std::move(text)](const HttpBody&, const auto& reply) {
    reply->Send(head, text);
  }};
}

Route PlainText(int status, std::string text, const char* type = "text/plain; charset=utf-8") {
  return Fixed({status, {{"Content-Type", type}}}, std::move(text));
}

Route Refusal(const absl::Status& status) { return Fixed(ErrorHead(status), ErrorJson(status)); }

}  // namespace

Routes::Routes(Context context)
    : context_(std::move(context)),
      is_loopback_(context_.address.IsLoopback()),
      start_seconds_(absl::ToUnixSeconds(absl::Now())) {}

absl::Status Routes::CheckCaller(const HttpRequest& request) const {
  if (context_.gate.has_keys()) return absl::OkStatus();
  absl::Status status = request.method == "POST" ? CheckSameOrigin(request) : absl::OkStatus();
  if (is_loopback_ && !context_.needs_client_certificate)
    status.Update(CheckHost(request, context_.address.host));
  return status;
}

Route Routes::Ask(const HttpRequest& request, Query query) const {
  absl::Status door = CheckCaller(request);
  door.Update(context_.gate.Authenticate(request.Header("authorization")));
  if (!door.ok()) return Refusal(door);
  return {[this, query = std::move(query)](const HttpBody&, const auto& reply) {
    context_.loop.Post([query, reply] {
      const absl::StatusOr<std::string> json = query();
      json.ok() ? reply->Send(JsonHead(), *json)
                : reply->Send(ErrorHead(json.status()), ErrorJson(json.status()));
    });
  }};
}

Routes::Query Routes::OfModel(
    std::function<absl::StatusOr<std::string>(const v1::ModelInfo&)> query) const {
  return [&model = context_.coordinator.model(), query = std::move(query)] {
    return model.ok() ? query(*model) : model.status();
  };
}

void Routes::Read(HttpBody body, std::function<void(HttpBody)> read) {
  if (!body.is_form() && body.text.size() <= kQuickBodyBytes) return read(std::move(body));
  const auto shared = std::make_shared<HttpBody>(std::move(body));
  reader_.Post([shared, read = std::move(read)] { read(std::move(*shared)); });
}

// The stream is open from its headers on, and no body is kept for one that is refused.
template <typename Request, typename Response>
auto Routes::Open(const HttpRequest& request) {
  Gate::Pass pass = context_.gate.Enter(request.Header("authorization"));
  if (const absl::Status caller = CheckCaller(request); !caller.ok()) pass.status = caller;
  // Or strangers could fill the places with bodies that never end.
  if (!pass.status.ok()) pass.place.reset();
  return std::make_shared<HttpCall<Request, Response>>(
      RequestId(request.Header("x-request-id")), std::move(pass), context_.reception, writer_);
}

template <typename Request, typename Response>
Route Routes::Mirror(const HttpRequest& request) {
  const auto call = Open<Request, Response>(request);
  const auto handle = [this, call](HttpBody&& whole, const std::shared_ptr<HttpReply>& reply) {
    Read(std::move(whole), [call, reply](const HttpBody& body) {
      absl::Status door = call->admission();
      door.Update(body.status);
      if (door.ok()) door = FromJson(body, call->request());
      call->Submit(door, {[](const Response& message) { return EventOf(ToJson(message)); }}, reply);
    });
  };
  return {handle, call->admission().ok() ? size_t{kMaxRequestBytes} : 0};
}

Route Routes::Images(const HttpRequest& request, bool is_edit) {
  const auto call = Open<v1::GenerateRequest, v1::GenerateResponse>(request);
  const auto handle = [=, this](HttpBody whole, const std::shared_ptr<HttpReply>& reply) {
    Read(std::move(whole), [=, this](HttpBody body) {
      ImagesOptions options = {.is_edit = is_edit};
      absl::Status door = call->admission();
      door.Update(body.status);
      if (door.ok()) door = ReadImagesRequest(std::move(body), options, call->request());
      context_.loop.Post([=, this]() mutable {
        v1::GenerateRequest& generate = call->request();
        const absl::StatusOr<v1::ModelInfo>& model = context_.coordinator.model();
        if (door.ok()) door = model.ok() ? FitToModel(*model, options, generate) : model.status();
        call->Submit(door,
                     {ImagesRenderer(options, generate.count()), options.is_stream, InImagesTerms},
                     reply);
      });
    });
  };
  const size_t max_body_bytes = is_edit ? kMaxRequestBytes : kMaxTextBodyBytes;
  return {handle, call->admission().ok() ? max_body_bytes : 0};
}

// These two return a route without a handler for a path that is not theirs.
Route Routes::FindGet(const HttpRequest& request) {
  const std::string& path = request.path;
  if (path == "/metrics") {
    const absl::Status door = context_.gate.Authenticate(request.Header("authorization"));
    if (!door.ok()) return Refusal(door);
    return PlainText(200, context_.metrics.Render(), "text/plain; version=0.0.4; charset=utf-8");
  }
  if (path == "/api/model") return Ask(request, OfModel(ToJson));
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
  if (path == "/v1/images/generations") return Images(request, /*is_edit=*/false);
  if (path == "/v1/images/edits") return Images(request, /*is_edit=*/true);
  return {};
}

Route Routes::Find(const HttpRequest& request) {
  const bool is_get = request.method == "GET" || request.method == "HEAD";
  if (is_get && request.path == "/healthz") return PlainText(200, "ok\n");
  if (is_get && request.path == "/readyz") {
    const absl::Status readiness = context_.readiness();
    return readiness.ok() ? PlainText(200, "ready\n")
                          : PlainText(503, absl::StrCat(readiness.message(), "\n"));
  }
  if (context_.needs_client_certificate && !request.has_client_certificate) {
    return Refusal(absl::PermissionDeniedError(
        "this server needs a client certificate from one of its authorities"));
  }
  Route route;
  if (is_get) route = FindGet(request);
  if (request.method == "POST") route = FindPost(request);
  if (route.handle) return route;
  return Refusal(absl::NotFoundError(
      absl::StrCat("there is no route ", Quoted(request.method + " " + request.path))));
}

}  // namespace tessera::server
