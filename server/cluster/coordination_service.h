#pragma once

#include "server/cluster/coordinator.h"
#include "tessera/worker/v1/worker.grpc.pb.h"

namespace tessera::server {

// The workers' end point. It hands their streams to the coordinator, on its event loop.
class CoordinationService final : public wire::Coordination::CallbackService {
 public:
  CoordinationService(EventLoop& loop, Coordinator& coordinator)
      : loop_(loop), coordinator_(coordinator) {}

  grpc::ServerBidiReactor<wire::WorkerMessage, wire::CoordinatorMessage>* Attach(
      grpc::CallbackServerContext* context) override;

 private:
  EventLoop& loop_;
  Coordinator& coordinator_;
};

}  // namespace tessera::server
