#pragma once

#include <string>

namespace tessera {

// How a connection to a server is secured. The texts are PEM.
struct ChannelTls {
  bool enabled = false;     // Implied by any of the others.
  std::string authorities;  // That the server's certificate must come from; default: the system's.
  std::string certificate;  // With `key`, for a server that asks for one.
  std::string key;
};

}  // namespace tessera
