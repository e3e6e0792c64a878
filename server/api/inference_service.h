#pragma once

#include <functional>

#include "server/api/gate.h"
#include "server/api/reception.h"
#include "server/cluster/coordinator.h"
#include "tessera/v1/tessera.grpc.pb.h"

namespace tessera::server {

// The gRPC front door. A waiting call holds no thread: each is handed to the event loop.
class InferenceService final : public v1::Inference::CallbackService {
 public:
  InferenceService(EventLoop& loop, Coordinator& coordinator, Gate& gate, Reception& reception)
      : loop_(loop), coordinator_(coordinator), gate_(gate), reception_(reception) {}

  grpc::ServerWriteReactor<v1::GenerateResponse>* Generate(
      grpc::CallbackServerContext* context, const v1::GenerateRequest* request) override;
  grpc::ServerWriteReactor<v1::CompleteResponse>* Complete(
      grpc::CallbackServerContext* context, const v1::CompleteRequest* request) override;
  grpc::ServerUnaryReactor* GetModelInfo(grpc::CallbackServerContext* context,
                                         const v1::GetModelInfoRequest* request,
                                         v1::ModelInfo* response) override;
  grpc::ServerUnaryReactor* GetClusterInfo(grpc::CallbackServerContext* context,
                                           const v1::GetClusterInfoRequest* request,
                                           v1::ClusterInfo* response) override;

 private:
  grpc::ServerUnaryReactor* AnswerOnLoop(grpc::CallbackServerContext* context,
                                         std::function<absl::Status()> answer);

  EventLoop& loop_;
  Coordinator& coordinator_;
  Gate& gate_;
  Reception& reception_;
};

}  // namespace tessera::server
