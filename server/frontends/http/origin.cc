#include "server/frontends/http/origin.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <arpa/inet.h>

#include "common/net/address.h"
#include "server/requests/checks.h"

namespace tessera::server {

absl::Status CheckSameOrigin(const HttpRequest& request) {
  // Browsers send this one only to secure origins, but it survives a proxy that changes the host.
  const std::string site = request.Header("sec-fetch-site");
  const std::string origin = request.Header("origin");
  const bool is_same = site.empty() ? origin.empty() || absl::EndsWithIgnoreCase(
                                                            origin, "://" + request.Header("host"))
                                    : site == "same-origin" || site == "none";
  if (is_same) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("origin ", Quoted(origin),
                   ": without --api-keys-file, this server takes no requests from other sites"));
}

absl::Status CheckHost(const HttpRequest& request, const std::string& own_host) {
  const std::string given = absl::AsciiStrToLower(request.Header("host"));
  const std::string host = Address::Parse(given).value_or(Address{given}).host;
  in_addr number = {};
  if (given.empty() || given.starts_with('[') || inet_pton(AF_INET, host.c_str(), &number) == 1 ||
      host == "localhost" || host.ends_with(".localhost") ||
      absl::EqualsIgnoreCase(host, own_host)) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(absl::StrCat(
      "host ", Quoted(host), ": call this server localhost, or start it with --api-keys-file"));
}

}  // namespace tessera::server
