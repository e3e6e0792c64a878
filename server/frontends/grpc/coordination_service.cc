#include "server/frontends/grpc/coordination_service.h"

#include <memory>
#include <utility>

#include "server/frontends/grpc/call_metadata.h"
#include "server/frontends/grpc/shared_buffer.h"

namespace tessera::server {
namespace {

class WorkerReactor final : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  WorkerReactor(EventLoop& loop, Coordinator& coordinator, bool has_token)
      : loop_(loop),
        coordinator_(coordinator),
        outbox_(std::make_shared<Outbox<wire::CoordinatorMessage>>(this)) {
    if (has_token) {
      StartRead(&input_);
    } else {
      outbox_->Finish(absl::UnauthenticatedError("the worker's token is not this server's"));
    }
  }

  // The coordinator may finish the stream at any time, so no task refers to the reactor.
  void OnReadDone(bool ok) override {
    wire::WorkerMessage message;
    ok = ok && grpc::SerializationTraits<wire::WorkerMessage>::Deserialize(&input_, &message).ok();
    loop_.Post([ok, &coordinator = coordinator_, outbox = outbox_, inbox = inbox_,
                is_first = std::exchange(is_first_, false),
                message = std::move(message)]() mutable {
      if (*inbox) {
        (*inbox)(ok ? &message : nullptr);
      } else if (ok && is_first) {
        absl::StatusOr<WorkerInbox> attached = coordinator.Attach(message.hello(), outbox);
        if (!attached.ok()) return outbox->Finish(attached.status());
        *inbox = *std::move(attached);
      }
      if (!ok) outbox->Finish(absl::AbortedError("the worker hung up"));
    });
    if (ok) StartRead(&input_);
  }

  // For the Outbox.
  void StartWrite(const std::shared_ptr<const wire::CoordinatorMessage>& message) {
    output_ = SharedBufferOf(message);
    ServerBidiReactor::StartWrite(&output_);
  }

  void OnWriteDone(bool ok) override {
    output_.Clear();
    outbox_->OnWriteDone(ok);
  }
  void OnDone() override { delete this; }

 private:
  EventLoop& loop_;
  Coordinator& coordinator_;
  const WorkerOutbox outbox_;
  const std::shared_ptr<WorkerInbox> inbox_ = std::make_shared<WorkerInbox>();  // The loop's.
  bool is_first_ = true;
  grpc::ByteBuffer input_;
  grpc::ByteBuffer output_;
};

}  // namespace

grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* CoordinationService::Attach(
    grpc::CallbackServerContext* context) {
  const bool has_token = token_.NameOf(MetadataOf(*context, "authorization")).has_value();
  if (has_token) port_.MarkAuthenticated(port_.SocketOf(*context));
  return new WorkerReactor(loop_, coordinator_, has_token);
}

}  // namespace tessera::server
