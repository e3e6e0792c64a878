#include "worker/rpc/coordinator_link.h"

#include <cstdlib>
#include <thread>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "common/base/log.h"
#include "common/base/log_relay.h"
#include "common/launch/worker_environment.h"

namespace tessera::rpc {
namespace {

void RepeatOnThread(absl::Duration period, std::function<void()> chore) {
  std::thread([period, chore = std::move(chore)] {
    for (;; chore()) absl::SleepFor(period);
  }).detach();
}

}  // namespace

CoordinatorLink::CoordinatorLink(Options options)
    : options_(std::move(options)),
      stub_(wire::Coordination::NewStub(
          OpenChannel(options_.coordinator.ToString(),
                      {.tls = options_.tls, .may_use_proxy = false, .max_message_bytes = -1}))),
      store_([this](const std::string& key, const std::string& value) {
        wire::WorkerMessage message;
        message.mutable_store_entry()->set_key(key);
        message.mutable_store_entry()->set_value(value);
        Send(message);
      }) {
  absl::Time deadline = absl::Now() + options_.patience;
  wire::CoordinatorMessage first;
  for (int attempt = 0;; ++attempt) {
    const grpc::Status status = Dial(first);
    if (status.ok()) break;
    const std::string reason =
        absl::StrCat(options_.coordinator.ToString(), ": ", status.error_message());
    if (status.error_code() == grpc::ABORTED) {
      deadline = absl::Now() + options_.patience;
    } else if (status.error_code() != grpc::UNAVAILABLE || absl::Now() > deadline) {
      Exit(kExitGaveUp, "cannot join " + reason);
    }
    if (options_.logs && attempt == 8)
      Log(absl::StrCat("rank ", options_.hello.rank(), " waits for ", reason));
    absl::SleepFor(absl::Milliseconds(250));
  }
  if (first.welcome().json_logs()) SetJsonLogs(true);

  std::thread(&CoordinatorLink::ReadUntilClosed, this).detach();
  timeout_ = absl::Seconds(first.welcome().timeout_seconds());
  RepeatOnThread(timeout_ / kBeatsPerTimeout, [this] {
    wire::WorkerMessage message;
    message.mutable_heartbeat();
    Send(message);
  });
  // Apart from the sending, which blocks once the network is cut.
  RepeatOnThread(timeout_ / kBeatsPerTimeout, [this] {
    if (silent_beats_++ < kBeatsPerTimeout) return;
    Exit(EXIT_FAILURE, "the coordinator was silent for " + absl::FormatDuration(timeout_));
  });
}

grpc::Status CoordinatorLink::Dial(wire::CoordinatorMessage& welcome) {
  stream_.reset();
  context_ = std::make_unique<grpc::ClientContext>();
  context_->AddMetadata("authorization", "Bearer " + options_.token);
  stream_ = stub_->Attach(context_.get());
  wire::WorkerMessage hello;
  *hello.mutable_hello() = options_.hello;
  Send(hello);
  if (stream_->Read(&welcome)) return grpc::Status::OK;
  const grpc::Status status = stream_->Finish();
  return status.ok() ? grpc::Status(grpc::UNAVAILABLE, "it has stopped") : status;
}

void CoordinatorLink::Send(const wire::WorkerMessage& message) {
  const std::lock_guard lock(write_mutex_);
  stream_->Write(message);
}

void CoordinatorLink::ReadUntilClosed() {
  for (wire::CoordinatorMessage message; stream_->Read(&message);) {
    silent_beats_ = 0;
    if (message.has_store_entry()) {
      store_.Deliver(message.store_entry().key(), message.store_entry().value());
    } else if (message.has_question()) {
      questions_.Push(std::move(*message.mutable_question()));
    } else if (message.has_model_order() &&
               message.model_order().kind() == wire::ModelOrder::OPEN) {
      opens_.Push(message.model_order());
    } else if (!message.has_heartbeat()) {
      inbox_.Push(std::move(message));
    }
  }
  const std::lock_guard no_more_writes(write_mutex_);
  const grpc::Status status = stream_->Finish();
  if (status.ok()) Exit(kExitDismissed, "the coordinator has stopped");
  Exit(status.error_code() == grpc::FAILED_PRECONDITION ? kExitGaveUp : EXIT_FAILURE,
       status.error_message());
}

void CoordinatorLink::Exit(int status, const std::string& reason) const {
  if (options_.logs) Log(absl::StrCat("rank ", options_.hello.rank(), " ends: ", reason));
  FlushLogRelay();
  // No destructors: they would wait for the device and for ranks that may be gone.
  std::_Exit(status);
}

}  // namespace tessera::rpc
