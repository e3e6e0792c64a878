#include "server/cluster/coordination_service.h"

#include <memory>

namespace tessera::server {
namespace {

// Reads one message at a time: the next read starts once the event loop has dealt with the last.
// Only that chain finishes the stream, so the reactor outlives every task that refers to it.
class WorkerReactor final
    : public grpc::ServerBidiReactor<wire::WorkerMessage, wire::CoordinatorMessage> {
 public:
  WorkerReactor(EventLoop& loop, Coordinator& coordinator)
      : loop_(loop),
        coordinator_(coordinator),
        outbox_(std::make_shared<Outbox<wire::CoordinatorMessage>>(this)) {
    StartRead(&message_);
  }

  void OnReadDone(bool ok) override {
    loop_.Post([this, ok, outbox = outbox_] {
      if (inbox_) {
        inbox_(ok ? &message_ : nullptr);
      } else if (ok) {
        inbox_ = coordinator_.Attach(message_.hello(), outbox);
      }
      if (ok && inbox_) return StartRead(&message_);
      outbox->Finish(inbox_ ? absl::OkStatus()
                            : absl::PermissionDeniedError("not a worker of this server"));
    });
  }

  void OnWriteDone(bool ok) override { outbox_->OnWriteDone(ok); }
  void OnDone() override { delete this; }

 private:
  EventLoop& loop_;
  Coordinator& coordinator_;
  const WorkerOutbox outbox_;
  WorkerInbox inbox_;
  wire::WorkerMessage message_;
};

}  // namespace

grpc::ServerBidiReactor<wire::WorkerMessage, wire::CoordinatorMessage>* CoordinationService::Attach(
    grpc::CallbackServerContext* /*context*/) {
  return new WorkerReactor(loop_, coordinator_);
}

}  // namespace tessera::server
