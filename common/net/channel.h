#pragma once

#include <memory>
#include <string>

#include <grpcpp/channel.h>

namespace tessera {

// How a client or a worker secures its connection. The texts are PEM.
struct ChannelTls {
  bool enabled = false;     // Implied by any of the others.
  std::string authorities;  // That the server's certificate must come from; default: the system's.
  std::string certificate;  // With `key`, for a server that asks for one.
  std::string key;
};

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
