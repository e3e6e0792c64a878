#include "server/api/inference_service.h"

#include <memory>

#include "common/grpc_status.h"
#include "server/api/validation.h"

namespace tessera::server {
namespace {

class GenerateReactor final : public grpc::ServerWriteReactor<v1::GenerateResponse> {
 public:
  // gRPC keeps `request` until the call is finished, which only the coordinator does.
  GenerateReactor(EventLoop& loop, Coordinator& coordinator, const v1::GenerateRequest* request)
      : loop_(loop),
        coordinator_(coordinator),
        reply_(std::make_shared<Outbox<v1::GenerateResponse>>(this)) {
    loop.Post([&coordinator, request, reply = reply_] {
      const absl::StatusOr<v1::ModelInfo>& model = coordinator.model();
      coordinator.Submit(model.ok() ? Validate(*request, *model) : model.status(), reply);
    });
  }

  void OnCancel() override {
    loop_.Post([&coordinator = coordinator_, reply = reply_] { coordinator.Cancel(reply); });
  }
  void OnWriteDone(bool ok) override { reply_->OnWriteDone(ok); }
  void OnDone() override { delete this; }

 private:
  EventLoop& loop_;
  Coordinator& coordinator_;
  const ReplyOutbox reply_;
};

}  // namespace

grpc::ServerWriteReactor<v1::GenerateResponse>* InferenceService::Generate(
    grpc::CallbackServerContext* /*context*/, const v1::GenerateRequest* request) {
  return new GenerateReactor(loop_, coordinator_, request);
}

grpc::ServerUnaryReactor* InferenceService::GetModelInfo(grpc::CallbackServerContext* context,
                                                         const v1::GetModelInfoRequest* /*request*/,
                                                         v1::ModelInfo* response) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  loop_.Post([this, reactor, response] {
    const absl::StatusOr<v1::ModelInfo>& model = coordinator_.model();
    if (model.ok()) *response = *model;
    reactor->Finish(ToGrpc(model.status()));
  });
  return reactor;
}

grpc::ServerUnaryReactor* InferenceService::GetClusterInfo(
    grpc::CallbackServerContext* context, const v1::GetClusterInfoRequest* /*request*/,
    v1::ClusterInfo* response) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  loop_.Post([this, reactor, response] {
    *response = coordinator_.Describe();
    reactor->Finish(grpc::Status::OK);
  });
  return reactor;
}

}  // namespace tessera::server
