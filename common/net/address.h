#pragma once

#include <string>

#include <absl/status/statusor.h>

namespace tessera {

struct Address {
  std::string host;  // An IPv6 address is without its brackets.
  int port = 0;      // 0 asks for a free one.

  // Reads HOST:PORT.
  static absl::StatusOr<Address> Parse(const std::string& text);
  std::string ToString() const;

  // Whether the host is known and all its addresses are loopback ones.
  bool IsLoopback() const;
  // This machine's address on its route to the host. Sends nothing.
  absl::StatusOr<std::string> OwnAddressOnRoute() const;
};

}  // namespace tessera
