#pragma once

#include <atomic>

#include "common/secrets.h"
#include "server/api/reception.h"
#include "server/cluster/coordinator.h"
#include "tessera/v1/tessera.grpc.pb.h"

namespace tessera::server {

// The gRPC front door. A waiting call holds no thread: each is handed to the event loop.
class InferenceService final : public v1::Inference::CallbackService {
 public:
  // With no `api_keys`, every caller is admitted.
  InferenceService(EventLoop& loop, Coordinator& coordinator, const Keyring& api_keys,
                   int max_streams)
      : loop_(loop),
        coordinator_(coordinator),
        reception_(loop, coordinator),
        api_keys_(api_keys),
        max_streams_(max_streams) {}

  grpc::ServerWriteReactor<v1::GenerateResponse>* Generate(
      grpc::CallbackServerContext* context, const v1::GenerateRequest* request) override;
  grpc::ServerUnaryReactor* GetModelInfo(grpc::CallbackServerContext* context,
                                         const v1::GetModelInfoRequest* request,
                                         v1::ModelInfo* response) override;
  grpc::ServerUnaryReactor* GetClusterInfo(grpc::CallbackServerContext* context,
                                           const v1::GetClusterInfoRequest* request,
                                           v1::ClusterInfo* response) override;

  // A call is open until its client has taken the whole reply.
  int open_streams() const { return open_streams_; }

 private:
  absl::Status Authenticate(const grpc::CallbackServerContext& context) const;
  grpc::ServerUnaryReactor* AnswerOnLoop(grpc::CallbackServerContext* context,
                                         std::function<absl::Status()> answer);

  EventLoop& loop_;
  Coordinator& coordinator_;
  Reception reception_;
  const Keyring& api_keys_;
  const int max_streams_;
  std::atomic<int> open_streams_ = 0;
};

}  // namespace tessera::server
