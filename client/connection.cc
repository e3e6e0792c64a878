#include "client/connection.h"

#include <algorithm>
#include <utility>

#include <absl/random/random.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "common/net/channel.h"
#include "common/net/grpc_status.h"

namespace tessera {

ClientConnection::ClientConnection(Client::Options options)
    : options_(std::move(options)),
      stub_(v1::Inference::NewStub(OpenChannel(options_.address, {options_.tls}))) {}

absl::Status ClientConnection::Call(const Attempt& attempt, const Client::OnRetry& on_retry) const {
  constexpr absl::Duration kFirstPause = absl::Milliseconds(50);
  constexpr absl::Duration kLongestPause = absl::Seconds(2);
  // gRPC aborts the process over metadata that it cannot send.
  if (!std::ranges::all_of(options_.api_key, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("the API key must be ASCII, with no spaces");
  }
  const absl::Time deadline = absl::Now() + options_.timeout;
  absl::Time last_heard = absl::Now();
  for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(deadline));
    if (!options_.api_key.empty())
      context.AddMetadata("authorization", "Bearer " + options_.api_key);
    bool heard = false;
    absl::Status status = FromGrpc(attempt(context, heard));
    if (!absl::IsUnavailable(status)) return status;
    if (heard) {
      last_heard = absl::Now();
      pause = kFirstPause;
    }
    status = absl::UnavailableError(
        absl::StrCat("no server is serving at ", options_.address, ": ", status.message()));
    if (absl::Now() + pause > std::min(deadline, last_heard + options_.retry_for)) return status;
    if (pause == kFirstPause && on_retry) on_retry(status);
    // Uneven, so that the clients of one server do not all come back at once.
    absl::SleepFor(pause * absl::Uniform(absl::BitGen(), 0.5, 1.0));
  }
}

}  // namespace tessera
