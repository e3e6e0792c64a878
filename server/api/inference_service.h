#pragma once

#include "server/cluster/coordinator.h"
#include "tessera/v1/tessera.grpc.pb.h"

namespace tessera::server {

// The gRPC front door. A waiting call holds no thread: each is handed to the event loop.
class InferenceService final : public v1::Inference::CallbackService {
 public:
  InferenceService(EventLoop& loop, Coordinator& coordinator)
      : loop_(loop), coordinator_(coordinator) {}

  grpc::ServerWriteReactor<v1::GenerateResponse>* Generate(
      grpc::CallbackServerContext* context, const v1::GenerateRequest* request) override;
  grpc::ServerUnaryReactor* GetModelInfo(grpc::CallbackServerContext* context,
                                         const v1::GetModelInfoRequest* request,
                                         v1::ModelInfo* response) override;
  grpc::ServerUnaryReactor* GetClusterInfo(grpc::CallbackServerContext* context,
                                           const v1::GetClusterInfoRequest* request,
                                           v1::ClusterInfo* response) override;

 private:
  EventLoop& loop_;
  Coordinator& coordinator_;
};

}  // namespace tessera::server
