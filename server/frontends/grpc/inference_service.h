#pragma once

#include <string>

#include <grpcpp/generic/async_generic_service.h>

#include "server/cluster/coordinator.h"
#include "server/frontends/grpc/grpc_call.h"
#include "server/frontends/grpc/grpc_port.h"
#include "server/frontends/grpc/read_meter.h"
#include "server/requests/access_control.h"
#include "server/requests/call_limit.h"
#include "server/requests/probes.h"
#include "server/requests/request_processor.h"

namespace tessera::server {

// The gRPC frontend: the API, health and reflection. It is one generic service, so that every call
// comes here at its headers; for a method of its own gRPC would first read and parse the request. A
// waiting call holds no thread.
class InferenceService final : public grpc::CallbackGenericService {
 public:
  struct Context {
    EventLoop& loop;
    const Coordinator& coordinator;
    AccessControl& access;
    RequestProcessor& processor;
    Probes& probes;
    const GrpcPort& port;
    absl::Duration upload_timeout;
  };

  explicit InferenceService(const Context& context)
      : context_(context), meter_(context.upload_timeout) {}

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* headers) override;

 private:
  // Returns whether the call has taken a place among the open streams.
  template <typename Request, typename Response>
  bool OpenStream(GrpcCall& call, grpc::CallbackServerContext& headers);
  void GetClusterInfo(GrpcCall& call);
  void GetModelInfo(GrpcCall& call, const std::string& key);
  void ListModels(GrpcCall& call, const std::string& key);
  void ListAdapters(GrpcCall& call, const std::string& key);
  // Returns the same as OpenStream.
  bool CountTokens(GrpcCall& call, grpc::CallbackServerContext& headers);
  void CheckHealth(GrpcCall& call);
  void WatchHealth(GrpcCall& call);

  const Context context_;
  ReadMeter meter_;
  CallLimit keyed_calls_{8192};
  CallLimit keyless_calls_{1024};
};

}  // namespace tessera::server
