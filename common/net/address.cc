#include "common/net/address.h"

#include <netdb.h>
#include <unistd.h>

#include <array>
#include <memory>

#include <absl/strings/numbers.h>

namespace tessera {
namespace {

using Resolved = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

// Null if the host is unknown.
Resolved Resolve(const Address& address) {
  const addrinfo datagrams = {.ai_socktype = SOCK_DGRAM};
  addrinfo* first = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &datagrams, &first);
  return {error == 0 ? first : nullptr, freeaddrinfo};
}

std::string NumericHost(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host = {};
  getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

}  // namespace

absl::StatusOr<Address> Address::Parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  Address address = {.host = text.substr(0, colon)};
  if (address.host.starts_with('[') && address.host.ends_with(']')) {
    address.host = address.host.substr(1, address.host.size() - 2);
  }
  if (colon == std::string::npos || address.host.empty() ||
      address.host.find('/') != std::string::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return absl::InvalidArgumentError("must be HOST:PORT, as in 127.0.0.1:8000");
  }
  return address;
}

std::string Address::ToString() const {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return (is_ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

bool Address::IsLoopback() const {
  const Resolved resolved = Resolve(*this);
  for (const addrinfo* entry = resolved.get(); entry != nullptr; entry = entry->ai_next) {
    const std::string numeric = NumericHost(entry->ai_addr, entry->ai_addrlen);
    if (numeric != "::1" && !numeric.starts_with("127.")) return false;
  }
  return resolved != nullptr;
}

absl::StatusOr<std::string> Address::OwnAddressOnRoute() const {
  const Resolved resolved = Resolve(*this);
  for (const addrinfo* entry = resolved.get(); entry != nullptr; entry = entry->ai_next) {
    const int probe = socket(entry->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sockaddr_storage storage = {};
    auto* own = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    const bool routed = connect(probe, entry->ai_addr, entry->ai_addrlen) == 0 &&
                        getsockname(probe, own, &size) == 0;
    close(probe);
    if (routed) return NumericHost(own, size);
  }
  return absl::UnavailableError("there is no route to " + host);
}

}  // namespace tessera
