#pragma once

#include <memory>
#include <string>

#include <grpcpp/channel.h>

#include "tessera/channel_tls.h"

namespace tessera {

struct ChannelOptions {
  ChannelTls tls;
  bool may_use_proxy = true;
  int max_message_bytes = GRPC_DEFAULT_MAX_RECV_MESSAGE_LENGTH;
};

// A connection of its own to HOST:PORT, made at the first call. A call on it ends within about a
// minute of the server's being cut off.
std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const ChannelOptions& options);

// Makes gRPC's own messages lines of our log.
void RouteGrpcLogs();

}  // namespace tessera
