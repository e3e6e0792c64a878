#pragma once

#include <string>

namespace tessera::server {

struct Address {
  std::string host;  // An IPv6 address is without its brackets.
  int port = 0;      // 0 asks for a free one.

  std::string ToString() const {
    const bool is_ipv6 = host.find(':') != std::string::npos;
    return (is_ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
  }
};

}  // namespace tessera::server
