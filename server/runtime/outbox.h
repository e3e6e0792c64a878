#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <absl/status/status.h>
#include <grpcpp/support/status.h>

#include "common/net/grpc_status.h"

namespace tessera::server {

// The sending half of a gRPC callback stream, which takes one write at a time. Any thread may send
// without blocking, so a peer that never reads holds up nobody else. It may outlive its reactor.
template <typename Message>
class Outbox {
 public:
  // The reactor must pass its OnWriteDone on to this object. Its StartWrite gets the message as a
  // shared pointer, which it may keep.
  template <typename Reactor>
  explicit Outbox(Reactor* reactor)
      : write_([reactor](const std::shared_ptr<const Message>& message) {
          reactor->StartWrite(message);
        }),
        finish_([reactor](const grpc::Status& status) { reactor->Finish(status); }) {}

  // Does nothing once the stream is finishing.
  void Send(Message message) { Send(std::make_shared<const Message>(std::move(message))); }
  // For a message that several streams share.
  void Send(std::shared_ptr<const Message> message) {
    const size_t bytes = sizeof(Message) + message->ByteSizeLong();
    std::unique_lock lock(mutex_);
    if (status_) return;
    backlog_bytes_ += bytes;
    queue_.emplace_back(std::move(message), bytes);
    Pump(std::move(lock));
  }

  // Ends the stream after the messages already sent. The first status counts.
  void Finish(const absl::Status& status) {
    std::unique_lock lock(mutex_);
    if (!status_) status_ = status;
    Pump(std::move(lock));
  }

  // The peer has given up, perhaps before whoever is to finish the stream has heard of it.
  void Abandon() { abandoned_ = true; }
  bool is_abandoned() const { return abandoned_; }

  // About what the messages that the peer has yet to take hold in memory.
  size_t backlog_bytes() const {
    const std::lock_guard lock(mutex_);
    return backlog_bytes_;
  }

  void OnWriteDone(bool ok) {
    std::unique_lock lock(mutex_);
    backlog_bytes_ -= queue_.front().second;
    queue_.pop_front();
    if (!ok) {  // The peer is gone; the reactor hears of that separately.
      queue_.clear();
      backlog_bytes_ = 0;
    }
    busy_ = false;
    Pump(std::move(lock));
  }

 private:
  // Unlocks before it calls gRPC, which may call back at once.
  void Pump(std::unique_lock<std::mutex> lock) {
    if (busy_) return;
    if (!queue_.empty()) {
      busy_ = true;
      const std::shared_ptr<const Message> next = queue_.front().first;
      lock.unlock();
      write_(next);
    } else if (status_) {
      busy_ = true;  // For good: the reactor may be deleted from here on.
      const grpc::Status status = ToGrpc(*status_);
      lock.unlock();
      finish_(status);
    }
  }

  const std::function<void(const std::shared_ptr<const Message>&)> write_;
  const std::function<void(const grpc::Status&)> finish_;
  mutable std::mutex mutex_;
  // Each with its bytes. The front one is being written while busy_.
  std::deque<std::pair<std::shared_ptr<const Message>, size_t>> queue_;
  size_t backlog_bytes_ = 0;
  std::optional<absl::Status> status_;
  bool busy_ = false;
  std::atomic<bool> abandoned_ = false;
};

}  // namespace tessera::server
