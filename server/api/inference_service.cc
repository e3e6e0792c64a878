#include "server/api/inference_service.h"

#include <memory>
#include <utility>

#include "server/api/call_metadata.h"
#include "server/api/validation.h"

namespace tessera::server {
namespace {

class GenerateReactor final : public grpc::ServerWriteReactor<v1::GenerateResponse> {
 public:
  GenerateReactor(Reception& reception, Gate::Pass pass)
      : reception_(reception),
        pass_(std::move(pass)),
        reply_(std::make_shared<Outbox<v1::GenerateResponse>>(this)) {}

  const ReplyOutbox& reply() const { return reply_; }

  void OnCancel() override { reception_.Cancel(reply_); }
  void OnWriteDone(bool ok) override { reply_->OnWriteDone(ok); }
  void OnDone() override { delete this; }

 private:
  Reception& reception_;
  const Gate::Pass pass_;
  const ReplyOutbox reply_;
};

}  // namespace

grpc::ServerWriteReactor<v1::GenerateResponse>* InferenceService::Generate(
    grpc::CallbackServerContext* context, const v1::GenerateRequest* request) {
  Gate::Pass pass = gate_.Enter(MetadataOf(*context, "authorization"));
  const absl::Status door = pass.status;
  auto* reactor = new GenerateReactor(reception_, std::move(pass));
  const Call call = {RequestId(MetadataOf(*context, "x-request-id")), reactor->reply()};
  context->AddTrailingMetadata("x-request-id", call.id);
  // gRPC keeps `request` until the call is finished, which only the coordinator does.
  reception_.Submit(call, *request, door);
  return reactor;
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
