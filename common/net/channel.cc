#include "common/net/channel.h"

#include <grpc/support/log.h>
#include <grpcpp/grpcpp.h>

#include "common/base/log.h"

namespace tessera {

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const ChannelOptions& options) {
  grpc::ChannelArguments arguments;
  bool may_use_proxy = options.may_use_proxy;
  // gRPC would send even these through $http_proxy, which cannot reach them.
  for (const char* loopback : {"127.", "localhost:", "[::1]:", "0.0.0.0:"}) {
    if (address.starts_with(loopback)) may_use_proxy = false;
  }
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, static_cast<int>(may_use_proxy));
  arguments.SetMaxReceiveMessageSize(options.max_message_bytes);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 40'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);

  const auto& [enabled, authorities, certificate, key] = options.tls;
  const bool secure = enabled || !authorities.empty() || !certificate.empty() || !key.empty();
  return grpc::CreateCustomChannel(address,
                                   secure ? grpc::SslCredentials({authorities, key, certificate})
                                          : grpc::InsecureChannelCredentials(),
                                   arguments);
}

void RouteGrpcLogs() {
  gpr_set_log_function(
      [](gpr_log_func_args* entry) { Warn(std::string("gRPC: ") + entry->message); });
}

}  // namespace tessera
