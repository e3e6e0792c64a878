#pragma once

#include <string>

#include "common/base/secrets.h"
#include "server/cluster/coordinator.h"
#include "server/frontends/grpc/grpc_port.h"
#include "tessera/worker/v1/worker.grpc.pb.h"

namespace tessera::server {

// The workers' end point. It hands their streams to the coordinator, on its event loop, and reads
// nothing from a caller without the token.
class CoordinationService final
    : public wire::Coordination::WithRawCallbackMethod_Attach<wire::Coordination::Service> {
 public:
  // The largest image, which is one laid over an upload, as a file that compresses badly.
  static constexpr int kMaxMessageBytes = 4 * kMaxUploadPixels;

  CoordinationService(EventLoop& loop, Coordinator& coordinator, const GrpcPort& port,
                      const std::string& token)
      : loop_(loop), coordinator_(coordinator), port_(port), token_({Secret{"worker", token}}) {}

  grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* Attach(
      grpc::CallbackServerContext* context) override;

 private:
  EventLoop& loop_;
  Coordinator& coordinator_;
  const GrpcPort& port_;
  const Keyring token_;
};

}  // namespace tessera::server
