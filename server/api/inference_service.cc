#include "server/api/inference_service.h"

#include <memory>
#include <utility>

#include <absl/strings/str_cat.h>

#include "server/api/call_metadata.h"
#include "server/api/validation.h"

namespace tessera::server {
namespace {

class GenerateReactor final : public grpc::ServerWriteReactor<v1::GenerateResponse> {
 public:
  GenerateReactor(EventLoop& loop, Coordinator& coordinator, std::atomic<int>& open_streams)
      : loop_(loop),
        coordinator_(coordinator),
        open_streams_(open_streams),
        reply_(std::make_shared<Outbox<v1::GenerateResponse>>(this)) {}

  const ReplyOutbox& reply() const { return reply_; }

  void OnCancel() override {
    reply_->Abandon();
    loop_.Post([&coordinator = coordinator_, reply = reply_] { coordinator.Cancel(reply); });
  }
  void OnWriteDone(bool ok) override { reply_->OnWriteDone(ok); }
  void OnDone() override {
    --open_streams_;
    delete this;
  }

 private:
  EventLoop& loop_;
  Coordinator& coordinator_;
  std::atomic<int>& open_streams_;
  const ReplyOutbox reply_;
};

}  // namespace

absl::Status InferenceService::Authenticate(const grpc::CallbackServerContext& context) const {
  const std::string authorization = MetadataOf(context, "authorization");
  if (api_keys_.empty() || api_keys_.Admits(authorization)) return absl::OkStatus();
  return absl::UnauthenticatedError(
      authorization.empty() ? "this server needs an API key: send `authorization: Bearer KEY`"
                            : "the API key is not one of this server's");
}

grpc::ServerWriteReactor<v1::GenerateResponse>* InferenceService::Generate(
    grpc::CallbackServerContext* context, const v1::GenerateRequest* request) {
  absl::Status door = Authenticate(*context);
  if (++open_streams_ > max_streams_) {
    door.Update(OverloadedError(
        absl::StrCat("the limit of ", max_streams_, " open streams is reached; try again later"),
        absl::Seconds(1)));
  }
  auto* reactor = new GenerateReactor(loop_, coordinator_, open_streams_);
  const Call call = {RequestId(MetadataOf(*context, "x-request-id")), reactor->reply()};
  context->AddTrailingMetadata("x-request-id", call.id);
  // gRPC keeps `request` until the call is finished, which only the coordinator does.
  reception_.Submit(call, *request, door);
  return reactor;
}

grpc::ServerUnaryReactor* InferenceService::AnswerOnLoop(grpc::CallbackServerContext* context,
                                                         std::function<absl::Status()> answer) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  loop_.Post([reactor, door = Authenticate(*context), answer = std::move(answer)] {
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
