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

absl::Status ClientConnection::Call(const std::string& model, const Attempt& attempt,
                                    const Client::OnRetry& on_retry) const {
  constexpr absl::Duration kFirstPause = absl::Milliseconds(50);
  constexpr absl::Duration kLongestPause = absl::Seconds(2);
  // gRPC aborts the process over metadata that it cannot send.
  if (!std::ranges::all_of(options_.api_key, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("the API key must be ASCII, with no spaces");
  }
  const absl::Time deadline = absl::Now() + options_.timeout;
  absl::Time last_heard = absl::Now();
  for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    Reply reply;
    absl::Status status = Try(model, attempt, deadline, reply);
    if (!absl::IsUnavailable(status)) return status;
    reads_names_ = false;
    if (reply.heard) {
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

std::unique_ptr<grpc::ClientContext> ClientConnection::NewContext(absl::Time deadline) const {
  auto context = std::make_unique<grpc::ClientContext>();
  context->set_deadline(absl::ToChronoTime(deadline));
  if (!options_.api_key.empty())
    context->AddMetadata("authorization", "Bearer " + options_.api_key);
  return context;
}

absl::Status ClientConnection::Try(const std::string& model, const Attempt& attempt,
                                   absl::Time deadline, Reply& reply) const {
  const absl::StatusOr<bool> is_read = model.empty() ? false : ReadsName(model, deadline);
  if (!is_read.ok()) return is_read.status();
  absl::Status status = FromGrpc(attempt(*NewContext(deadline), reply));
  if (!status.ok() || !*is_read || !reply.unnamed) return status;
  // Another server has taken the address, or shares it.
  reads_names_ = false;
  return absl::FailedPreconditionError(
      absl::StrCat("model ", model,
                   ": an earlier release answered, perhaps with another model; upgrade every "
                   "server at ",
                   options_.address));
}

absl::StatusOr<bool> ClientConnection::ReadsName(const std::string& model,
                                                 absl::Time deadline) const {
  if (reads_names_) return true;
  v1::ModelList list;  // The call is as old as the field.
  absl::Status status = FromGrpc(stub_->ListModels(NewContext(deadline).get(), {}, &list));
  if (status.ok()) {
    reads_names_ = true;
    return true;
  }
  if (!absl::IsUnimplemented(status)) return status;
  v1::ModelInfo only;
  status = FromGrpc(stub_->GetModelInfo(NewContext(deadline).get(), {}, &only));
  if (!status.ok()) return status;
  if (only.name() == model) return false;
  return absl::InvalidArgumentError(
      absl::StrCat("model ", model, ": the server is an earlier release, and has only ",
                   only.name(), "; use that, or upgrade the server"));
}

}  // namespace tessera
