#include "server/api/gate.h"

#include <absl/strings/str_cat.h>

#include "common/net/grpc_status.h"

namespace tessera::server {

absl::Status Gate::Authenticate(const std::string& authorization) const {
  if (!has_keys() || api_keys_.Admits(authorization)) return absl::OkStatus();
  return absl::UnauthenticatedError(
      authorization.empty() ? "this server needs an API key: send `authorization: Bearer KEY`"
                            : "the API key is not one of this server's");
}

Gate::Pass Gate::Enter(const std::string& authorization) {
  Pass pass = {Authenticate(authorization), std::unique_ptr<Gate, Leave>(this)};
  if (++open_streams_ > max_streams_) {
    pass.status.Update(OverloadedError(
        absl::StrCat("the limit of ", max_streams_, " open streams is reached; try again later"),
        absl::Seconds(1)));
  }
  return pass;
}

}  // namespace tessera::server
