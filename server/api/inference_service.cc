#include "server/api/inference_service.h"

#include <memory>
#include <utility>

#include "server/api/call_metadata.h"
#include "server/api/validation.h"

namespace tessera::server {
namespace {

template <typename Response>
class ReplyReactor final : public grpc::ServerWriteReactor<Response> {
 public:
  // gRPC keeps `request` until the call is finished, which only the coordinator does.
  template <typename Request>
  static ReplyReactor* Start(grpc::CallbackServerContext& context, const Request& request,
                             Gate& gate, Reception& reception) {
    auto* reactor = new ReplyReactor(reception, gate.Enter(MetadataOf(context, "authorization")));
    const CallFor<Response> call = {RequestId(MetadataOf(context, "x-request-id")),
                                    reactor->reply_};
    context.AddTrailingMetadata("x-request-id", call.id);
    reception.Submit(call, request, reactor->pass_.status);
    return reactor;
  }

  void OnCancel() override { reception_.Cancel(reply_); }
  void OnWriteDone(bool ok) override { reply_->OnWriteDone(ok); }
  void OnDone() override { delete this; }

 private:
  ReplyReactor(Reception& reception, Gate::Pass pass)
      : reception_(reception),
        pass_(std::move(pass)),
        reply_(std::make_shared<Outbox<Response>>(this)) {}

  Reception& reception_;
  const Gate::Pass pass_;
  const std::shared_ptr<Outbox<Response>> reply_;
};

}  // namespace

grpc::ServerWriteReactor<v1::GenerateResponse>* InferenceService::Generate(
    grpc::CallbackServerContext* context, const v1::GenerateRequest* request) {
  return ReplyReactor<v1::GenerateResponse>::Start(*context, *request, gate_, reception_);
}

grpc::ServerWriteReactor<v1::CompleteResponse>* InferenceService::Complete(
    grpc::CallbackServerContext* context, const v1::CompleteRequest* request) {
  return ReplyReactor<v1::CompleteResponse>::Start(*context, *request, gate_, reception_);
}

grpc::ServerUnaryReactor* InferenceService::AnswerOnLoop(grpc::CallbackServerContext* context,
                                                         std::function<absl::Status()> answer) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  const absl::Status door = gate_.Authenticate(MetadataOf(*context, "authorization"));
  loop_.Post([reactor, door, answer = std::move(answer)] {
    reactor->Finish(ToGrpc(door.ok() ? answer() : door));
  });
  return reactor;
}

grpc::ServerUnaryReactor* InferenceService::GetModelInfo(grpc::CallbackServerContext* context,
                                                         const v1::GetModelInfoRequest* /*request*/,
                                                         v1::ModelInfo* response) {
  return AnswerOnLoop(context, [this, response] {
    *response = coordinator_.model().value_or(v1::ModelInfo());
    return coordinator_.model().status();
  });
}

grpc::ServerUnaryReactor* InferenceService::GetClusterInfo(
    grpc::CallbackServerContext* context, const v1::GetClusterInfoRequest* /*request*/,
    v1::ClusterInfo* response) {
  return AnswerOnLoop(context, [this, response] {
    *response = coordinator_.Describe();
    return absl::OkStatus();
  });
}

}  // namespace tessera::server
