#include "server/frontends/grpc/inference_service.h"

#include <memory>
#include <optional>
#include <utility>

#include "grpc/health/v1/health.pb.h"
#include "server/frontends/grpc/call_metadata.h"
#include "server/frontends/grpc/reflection.h"
#include "server/frontends/grpc/wire_format.h"
#include "server/requests/checks.h"
#include "server/requests/validation.h"

namespace tessera::server {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

constexpr char kInferenceName[] = "tessera.v1.Inference";

// Reads a message of a method that takes no uploads.
template <typename Request>
void ReadSmall(GrpcCall& call, std::function<void(const absl::Status&, const Request&)> done) {
  call.Read(kSmallRequestBytes, "", nullptr,
            [done = std::move(done)](absl::StatusOr<std::string> bytes) {
              Request request;
              const absl::Status status =
                  bytes.ok() ? ParseRequest(*std::move(bytes), kSmallRequestBytes, request).status()
                             : bytes.status();
              done(status, request);
            });
}

template <typename Message>
RequestProcessor::Reply<Message> Finisher(GrpcCall& call) {
  return [&call](const absl::StatusOr<Message>& reply) {
    reply.ok() ? call.FinishWith(*reply) : call.Finish(ToGrpc(reply.status()));
  };
}

bool IsServed(const HealthCheckRequest& request) {
  return request.service().empty() || request.service() == kInferenceName;
}

HealthCheckResponse HealthReply(const HealthCheckRequest& request, const Probes::Health& health) {
  HealthCheckResponse reply;
  reply.set_status(health.readiness.ok() ? HealthCheckResponse::SERVING
                                         : HealthCheckResponse::NOT_SERVING);
  if (!IsServed(request)) reply.set_status(HealthCheckResponse::SERVICE_UNKNOWN);
  return reply;
}

// Each question is read once the answer before it has been taken.
void ServeReflection(GrpcCall& call) {
  using Request = grpc::reflection::v1alpha::ServerReflectionRequest;
  ReadSmall<Request>(call, [&call](const absl::Status& status, const Request& request) {
    if (!status.ok())
      return call.Finish(absl::IsOutOfRange(status) ? grpc::Status::OK : ToGrpc(status));
    call.Write(
        Reflect(request, {"grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection",
                          kInferenceName}),
        [&call](bool ok) { ok ? ServeReflection(call) : call.Finish(grpc::Status::CANCELLED); });
  });
}

}  // namespace

template <typename Request, typename Response>
bool InferenceService::OpenStream(GrpcCall& call, grpc::CallbackServerContext& headers) {
  RequestProcessor& processor = context_.processor;
  const AccessControl::Pass pass = context_.access.Enter(MetadataOf(headers, "authorization"));
  const CallFor<Response> caller = {RequestId(MetadataOf(headers, "x-request-id")),
                                    call.OpenOutbox<Response>(), pass.upload, pass.key};
  headers.AddTrailingMetadata("x-request-id", caller.id);
  if (!pass.status.ok()) {
    processor.Submit(caller, Request(), pass.status);
    return false;
  }
  call.Keep(pass.place);
  call.set_on_cancel([&processor, reply = caller.reply] { processor.Cancel(reply); });
  const auto parse = [&processor, caller, upload = pass.upload](std::string bytes) {
    Request request;
    const absl::StatusOr<int64_t> size =
        caller.reply->is_abandoned() ? absl::CancelledError()
                                     : ParseRequest(std::move(bytes), kMaxRequestBytes, request);
    const absl::Status status = size.ok() ? upload->Resize(*size) : size.status();
    processor.Submit(caller, status.ok() ? std::move(request) : Request(), status);
  };
  call.Read(kMaxRequestBytes, pass.key, pass.upload,
            [&processor, caller, upload = pass.upload, parse](absl::StatusOr<std::string> bytes) {
              if (!bytes.ok()) {
                caller.reply->Finish(bytes.status());  // Now, since bytes keep coming until then.
                return processor.Submit(caller, Request(), bytes.status());
              }
              // Anything else is parsed as fast as it is copied.
              if (!IsCompressed(*bytes)) return parse(*std::move(bytes));
              if (const absl::Status room = upload->Resize(std::ssize(*bytes)); !room.ok())
                return processor.Submit(caller, Request(), room);
              processor.parsers().Post(
                  {caller.key, Priority::kNormal, caller.reply.get()},
                  [parse, packed = *std::move(bytes)]() mutable { parse(std::move(packed)); });
            });
  return true;
}

void InferenceService::GetClusterInfo(GrpcCall& call) {
  // Its request has no fields.
  call.Read(
      kSmallRequestBytes, "", nullptr, [&call, this](const absl::StatusOr<std::string>& bytes) {
        if (!bytes.ok()) return call.Finish(ToGrpc(bytes.status()));
        context_.loop.Post([&call, this] { call.FinishWith(context_.coordinator.Describe()); });
      });
}

void InferenceService::GetModelInfo(GrpcCall& call, const std::string& key) {
  // The reply may be late, and a cancelled call does not wait for it.
  const auto outbox = call.OpenOutbox<v1::ModelInfo>();
  call.set_on_cancel([outbox] { outbox->Finish(absl::CancelledError()); });
  const auto reply = [outbox](const absl::StatusOr<v1::ModelInfo>& model) {
    if (model.ok()) outbox->Send(*model);
    outbox->Finish(model.status());
  };
  ReadSmall<v1::GetModelInfoRequest>(
      call, [key, reply, this](const absl::Status& status, const v1::GetModelInfoRequest& request) {
        if (!status.ok()) return reply(status);
        context_.processor.GetModelInfo(key, request.model(), reply);
      });
}

void InferenceService::ListModels(GrpcCall& call, const std::string& key) {
  ReadSmall<v1::ListModelsRequest>(
      call, [&call, key, this](const absl::Status& status, const v1::ListModelsRequest&) {
        if (!status.ok()) return call.Finish(ToGrpc(status));
        context_.processor.ListModels(key, Finisher<v1::ModelList>(call));
      });
}

void InferenceService::ListAdapters(GrpcCall& call, const std::string& key) {
  ReadSmall<v1::ListAdaptersRequest>(
      call, [&call, key, this](const absl::Status& status, const v1::ListAdaptersRequest&) {
        if (!status.ok()) return call.Finish(ToGrpc(status));
        context_.processor.ListAdapters(key, Finisher<v1::AdapterList>(call));
      });
}

bool InferenceService::CountTokens(GrpcCall& call, grpc::CallbackServerContext& headers) {
  // With room to spare, so that a prompt past its limit is refused by name.
  static constexpr int64_t kMostBytes = int64_t{4} * kMaxPromptBytes;
  const AccessControl::Pass pass = context_.access.Enter(MetadataOf(headers, "authorization"));
  if (!pass.status.ok()) {
    call.Finish(ToGrpc(pass.status));
    return false;
  }
  call.Keep(pass.place);
  call.Read(kMostBytes, pass.key, pass.upload,
            [&call, key = pass.key, this](absl::StatusOr<std::string> bytes) {
              v1::CountTokensRequest request;
              const absl::Status status =
                  bytes.ok() ? ParseRequest(*std::move(bytes), kMostBytes, request).status()
                             : bytes.status();
              if (!status.ok()) return call.Finish(ToGrpc(status));
              context_.processor.CountTokens(key, std::move(request),
                                             Finisher<v1::TokenCount>(call));
            });
  return true;
}

void InferenceService::CheckHealth(GrpcCall& call) {
  ReadSmall<HealthCheckRequest>(
      call, [&call, this](const absl::Status& status, const HealthCheckRequest& request) {
        if (!status.ok()) return call.Finish(ToGrpc(status));
        if (!IsServed(request))
          return call.Finish({grpc::NOT_FOUND, "there is no service " + Quoted(request.service())});
        context_.probes.Check([&call, request](const Probes::Health& health) {
          call.FinishWith(HealthReply(request, health));
          return false;
        });
      });
}

void InferenceService::WatchHealth(GrpcCall& call) {
  const auto outbox = call.OpenOutbox<HealthCheckResponse>();
  call.set_on_cancel([outbox] {
    outbox->Abandon();
    outbox->Finish(absl::CancelledError());
  });
  ReadSmall<HealthCheckRequest>(
      call, [outbox, this](const absl::Status& status, const HealthCheckRequest& request) {
        if (!status.ok()) return outbox->Finish(status);
        context_.probes.Check([outbox, request, last = HealthCheckResponse::UNKNOWN](
                                  const Probes::Health& health) mutable {
          const HealthCheckResponse reply = HealthReply(request, health);
          if (std::exchange(last, reply.status()) != reply.status()) outbox->Send(reply);
          return !outbox->is_abandoned();
        });
      });
}

grpc::ServerGenericBidiReactor* InferenceService::CreateReactor(
    grpc::GenericCallbackServerContext* headers) {
  const int socket = context_.port.SocketOf(*headers);
  const absl::StatusOr<std::string> key =
      context_.access.Authenticate(MetadataOf(*headers, "authorization"));
  if (key.ok()) context_.port.MarkAuthenticated(socket);
  auto* const call = new GrpcCall(*headers, socket, meter_);
  const std::string& method = headers->method();
  bool has_place = false;
  if (socket < 0) {
    call->Finish({grpc::UNAVAILABLE, "the connection has been closed"});
  } else if (method == "/tessera.v1.Inference/Generate") {
    has_place = OpenStream<v1::GenerateRequest, v1::GenerateResponse>(*call, *headers);
  } else if (method == "/tessera.v1.Inference/Complete") {
    has_place = OpenStream<v1::CompleteRequest, v1::CompleteResponse>(*call, *headers);
  } else if (method.starts_with("/tessera.v1.Inference/") && !key.ok()) {
    call->Finish(ToGrpc(key.status()));
  } else if (method == "/tessera.v1.Inference/GetModelInfo") {
    GetModelInfo(*call, *key);
  } else if (method == "/tessera.v1.Inference/ListModels") {
    ListModels(*call, *key);
  } else if (method == "/tessera.v1.Inference/ListAdapters") {
    ListAdapters(*call, *key);
  } else if (method == "/tessera.v1.Inference/CountTokens") {
    has_place = CountTokens(*call, *headers);
  } else if (method == "/tessera.v1.Inference/GetClusterInfo") {
    GetClusterInfo(*call);
  } else if (method == "/grpc.health.v1.Health/Check") {
    CheckHealth(*call);
  } else if (method == "/grpc.health.v1.Health/Watch") {
    WatchHealth(*call);
  } else if (method == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo") {
    ServeReflection(*call);
  } else {
    call->Finish({grpc::UNIMPLEMENTED, "there is no method " + Quoted(method)});
  }
  if (!has_place)
    call->Keep(key.ok() ? keyed_calls_.Add(*key, *headers) : keyless_calls_.Add("", *headers));
  return call;
}

}  // namespace tessera::server
