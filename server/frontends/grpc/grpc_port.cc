#include "server/frontends/grpc/grpc_port.h"

#include <netdb.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <functional>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <arpa/inet.h>
#include <grpcpp/grpcpp.h>
#include <linux/tcp.h>

namespace tessera::server {
namespace {

void SetSocketOption(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof value);
}

// As in gRPC's name for a peer, but for the brackets. Empty if the socket is not connected.
std::string PeerOf(int socket) {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } peer = {};
  socklen_t size = sizeof peer;
  if (getpeername(socket, &peer.any, &size) != 0) return "";
  char host[INET6_ADDRSTRLEN];
  const auto as_v4 = [&](const void* address, in_port_t port) {
    return absl::StrCat("ipv4:", inet_ntop(AF_INET, address, host, sizeof host), ":", ntohs(port));
  };
  if (peer.any.sa_family == AF_INET) return as_v4(&peer.v4.sin_addr, peer.v4.sin_port);
  const sockaddr_in6& v6 = peer.v6;
  if (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) return as_v4(&v6.sin6_addr.s6_addr[12], v6.sin6_port);
  return absl::StrCat("ipv6:", inet_ntop(AF_INET6, &v6.sin6_addr, host, sizeof host),
                      v6.sin6_scope_id == 0 ? "" : absl::StrCat("%", v6.sin6_scope_id), ":",
                      ntohs(v6.sin6_port));
}

// Adds a socket for each of the host's addresses that this machine has, all with the same port.
// Returns errno, or 0.
int ListenOnHost(const std::string& host, int& port, std::vector<int>& listeners) {
  const addrinfo streams = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &streams, &found) != 0) return EADDRNOTAVAIL;
  int error = 0;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    in_port_t& its_port = entry->ai_family == AF_INET
                              ? reinterpret_cast<sockaddr_in*>(entry->ai_addr)->sin_port
                              : reinterpret_cast<sockaddr_in6*>(entry->ai_addr)->sin6_port;
    its_port = htons(static_cast<uint16_t>(port));
    const int listener = socket(entry->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0) {
      error = errno;
      continue;
    }
    SetSocketOption(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    SetSocketOption(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    // Connections inherit these two, which gRPC's own listener sets too.
    SetSocketOption(listener, IPPROTO_TCP, TCP_NODELAY, 1);
    SetSocketOption(listener, IPPROTO_TCP, TCP_USER_TIMEOUT, 20'000);
    socklen_t size = entry->ai_addrlen;
    if (bind(listener, entry->ai_addr, size) == 0 && listen(listener, SOMAXCONN) == 0 &&
        getsockname(listener, entry->ai_addr, &size) == 0) {
      port = ntohs(its_port);
      listeners.push_back(listener);
    } else {
      error = errno;
      close(listener);
      if (error == EADDRINUSE) break;
    }
  }
  freeaddrinfo(found);
  return listeners.empty() ? error : 0;
}

}  // namespace

absl::Status GrpcPort::Open(const std::string& flag, Address& address, const ServerTls* tls,
                            grpc::ServerBuilder& builder) {
  const std::string refusal = absl::StrCat(flag, " ", address.ToString(), ": cannot listen there");
  if (const int error = Listen(address); error != 0) {
    return absl::UnavailableError(error == EADDRINUSE
                                      ? refusal + "; is the port in use?"
                                      : absl::StrCat(refusal, ": ", std::strerror(error)));
  }
  // The calls of a peer that vanishes without closing its connection end within a minute.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 40'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      tls != nullptr ? tls->GrpcCredentials() : grpc::InsecureServerCredentials());
  server_ = builder.BuildAndStart();
  if (!server_) return absl::UnavailableError(refusal);
  thread_ = std::jthread(std::bind_front(&GrpcPort::Accept, this));
  return absl::OkStatus();
}

int GrpcPort::Listen(Address& address) {
  // Either wildcard means both families, where there is IPv6.
  if (address.host != "0.0.0.0" && address.host != "::")
    return ListenOnHost(address.host, address.port, listeners_);
  const int error = ListenOnHost("::", address.port, listeners_);
  return error == 0 || error == EADDRINUSE ? error
                                           : ListenOnHost("0.0.0.0", address.port, listeners_);
}

void GrpcPort::Shutdown(std::chrono::system_clock::time_point deadline) {
  thread_.request_stop();
  for (const int listener : listeners_) shutdown(listener, SHUT_RDWR);  // Wakes the thread.
  if (thread_.joinable()) thread_.join();
  for (const int listener : listeners_) close(listener);
  listeners_.clear();
  if (server_) server_->Shutdown(deadline);
}

void GrpcPort::Accept(const std::stop_token& stop) {
  std::vector<pollfd> waits;
  waits.reserve(listeners_.size());
  for (const int listener : listeners_) waits.push_back({listener, POLLIN});
  while (!stop.stop_requested()) {
    poll(waits.data(), waits.size(), -1);
    for (const int listener : listeners_) {
      const int socket = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (socket < 0) {
        if (errno == EMFILE || errno == ENFILE)
          std::this_thread::sleep_for(std::chrono::milliseconds(10));
      } else if (Register(socket)) {
        if (anonymous_ != nullptr) anonymous_->Add(socket);
        grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
        connection.listener_fd = listener;
        connection.fd = socket;
        acceptor_->HandleNewConnection(&connection);
      } else {
        close(socket);
      }
    }
  }
}

bool GrpcPort::Register(int socket) {
  const std::string peer = PeerOf(socket);
  if (peer.empty()) return false;
  const std::lock_guard lock(mutex_);
  if (const auto stale = peer_of_socket_.extract(socket)) socket_of_peer_.erase(stale.mapped());
  if (const auto twin = socket_of_peer_.find(peer); twin != socket_of_peer_.end()) {
    // One port of the peer's may be connected to two addresses of this host.
    if (PeerOf(twin->second) == peer) return false;
    peer_of_socket_.erase(twin->second);
  }
  socket_of_peer_[peer] = socket;
  peer_of_socket_[socket] = peer;
  return true;
}

int GrpcPort::SocketOf(const grpc::CallbackServerContext& call) const {
  const std::string peer =
      absl::StrReplaceAll(call.peer(), {{"%5B", ""}, {"%5D", ""}, {"%25", "%"}});
  const std::lock_guard lock(mutex_);
  const auto entry = socket_of_peer_.find(peer);
  return entry == socket_of_peer_.end() ? -1 : entry->second;
}

void GrpcPort::MarkAuthenticated(int socket) const {
  if (anonymous_ != nullptr) anonymous_->Remove(socket);
}

}  // namespace tessera::server
