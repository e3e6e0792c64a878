#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include <absl/status/status.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "common/net/address.h"
#include "common/net/server/anonymous_connections.h"
#include "common/net/server/tls.h"

namespace tessera::server {

// What a peer can send on a stream that nobody reads: HTTP/2's first window, which never grows.
inline constexpr int64_t kStreamWindowBytes = 64 << 10;

// A gRPC server on one address. It accepts its connections itself, since gRPC neither limits them
// nor tells how much of a message has arrived. Messages are handed on as they came, even if they
// are compressed: gRPC would inflate them without a bound.
class GrpcPort {
 public:
  // `anonymous` is null if anyone may call.
  explicit GrpcPort(AnonymousConnections* anonymous) : anonymous_(anonymous) {}
  ~GrpcPort() { Shutdown(std::chrono::system_clock::now()); }

  // Serves the builder's services, and fills in the port. `tls` may be null.
  absl::Status Open(const std::string& flag, Address& address, const ServerTls* tls,
                    grpc::ServerBuilder& builder);
  // Cancels the calls that are left at the deadline, and waits for their end.
  void Shutdown(std::chrono::system_clock::time_point deadline);

  // These are thread-safe. The socket of a call stays open for as long as the call.
  int SocketOf(const grpc::CallbackServerContext& call) const;
  void MarkAuthenticated(int socket) const;

 private:
  // Returns errno, or 0.
  int Listen(Address& address);
  void Accept(const std::stop_token& stop);
  // False if the socket could not be told from another.
  bool Register(int socket);

  AnonymousConnections* const anonymous_;
  std::vector<int> listeners_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  mutable std::mutex mutex_;
  // A closed socket stays in both until its descriptor is used again.
  std::map<std::string, int> socket_of_peer_;
  std::map<int, std::string> peer_of_socket_;
  std::unique_ptr<grpc::Server> server_;
  std::jthread thread_;
};

}  // namespace tessera::server
