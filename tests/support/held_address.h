#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include <arpa/inet.h>

namespace tessera::testing {

// A loopback port for servers that come and go. One that is merely free can be given to a test that
// runs beside this one. Linux gives out no port that a socket is bound to, yet lets a server with
// SO_REUSEADDR listen there, since this socket never listens.
class HeldAddress {
 public:
  HeldAddress() {
    const int on = 1;
    sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(socket_, generic, size) != 0 || getsockname(socket_, generic, &size) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot hold a port");
    }
    text_ = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  }
  HeldAddress(const HeldAddress&) = delete;
  HeldAddress& operator=(const HeldAddress&) = delete;
  ~HeldAddress() { close(socket_); }

  const std::string& text() const { return text_; }

 private:
  const int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string text_;
};

}  // namespace tessera::testing
