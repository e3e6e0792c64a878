#include "server/requests/access_control.h"

#include <optional>
#include <utility>

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "common/net/grpc_status.h"

namespace tessera::server {

std::string BasicAsBearer(const std::string& authorization) {
  constexpr absl::string_view kScheme = "Basic ";
  std::string credentials;
  if (!absl::StartsWithIgnoreCase(authorization, kScheme) ||
      !absl::Base64Unescape(authorization.substr(kScheme.size()), &credentials)) {
    return authorization;
  }
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(credentials, absl::MaxSplits(':', 1));
  return "Bearer " + (parts.second.empty() ? parts.first : parts.second);
}

AccessControl::AccessControl(const Keyring& api_keys, int max_streams)
    : api_keys_(api_keys),
      arriving_("the bodies of arriving requests",
                {kMaxArrivingBytes, api_keys.has_several_names()}, kSmallRequestBytes),
      streams_(max_streams, api_keys.has_several_names()) {}

absl::StatusOr<std::string> AccessControl::Authenticate(const std::string& authorization) const {
  if (!has_keys()) return std::string();
  if (std::optional<std::string> name = api_keys_.NameOf(authorization)) return *std::move(name);
  return absl::UnauthenticatedError(
      authorization.empty() ? "this server needs an API key: send `authorization: Bearer KEY`"
                            : "the API key is not one of this server's");
}

AccessControl::Pass AccessControl::Enter(const std::string& authorization) {
  const absl::StatusOr<std::string> key = Authenticate(authorization);
  if (!key.ok()) return {key.status()};
  const std::lock_guard lock(mutex_);
  if (!streams_.HasRoom(*key, 1)) {
    const bool is_full = streams_.total() >= streams_.capacity();
    return {OverloadedError(
                absl::StrCat(is_full ? "" : "this key's share of ", "the limit of ",
                             streams_.capacity(), " open streams is reached; try again later"),
                absl::Seconds(1)),
            *key};
  }
  streams_.Add(*key, 1);
  const auto leave = [this, name = *key](void*) {
    const std::lock_guard leaving(mutex_);
    streams_.Add(name, -1);
  };
  return {absl::OkStatus(), *key, {this, leave}, arriving_.Reserve(*key)};
}

int AccessControl::open_streams() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(streams_.total());
}

}  // namespace tessera::server
