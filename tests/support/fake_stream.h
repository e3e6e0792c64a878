#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "common/base/serial_executor.h"
#include "server/runtime/outbox.h"

namespace tessera::testing {

// In gRPC's place: takes what an Outbox sends, on a thread of its own.
template <typename Message>
class FakeStream {
 public:
  FakeStream(std::function<void(const Message&)> on_message,
             std::function<void(const grpc::Status&)> on_end)
      : on_message_(std::move(on_message)), on_end_(std::move(on_end)) {}

  const std::shared_ptr<server::Outbox<Message>>& outbox() const { return outbox_; }

  void StartWrite(const std::shared_ptr<const Message>& message) {
    thread_.Post([this, message] {
      on_message_(*message);
      outbox_->OnWriteDone(/*ok=*/true);
    });
  }
  void Finish(const grpc::Status& status) {
    thread_.Post([this, status] { on_end_(status); });
  }

 private:
  std::function<void(const Message&)> on_message_;
  std::function<void(const grpc::Status&)> on_end_;
  std::shared_ptr<server::Outbox<Message>> outbox_ =
      std::make_shared<server::Outbox<Message>>(this);
  SerialExecutor thread_;
};

}  // namespace tessera::testing
