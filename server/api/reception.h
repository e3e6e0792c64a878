#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "common/serial_executor.h"
#include "server/cluster/coordinator.h"

namespace tessera::server {

// Takes requests from any front door to the coordinator, by way of validation. Those with pictures
// are checked on a thread of its own, and so many bytes of them may be held at once.
class Reception {
 public:
  Reception(EventLoop& loop, Coordinator& coordinator, int64_t max_held_bytes = kMaxHeldUploadBytes)
      : loop_(loop), coordinator_(coordinator), max_held_bytes_(max_held_bytes) {}

  // From any thread. `request` must last until the reply is finished. A `door` that is not OK is
  // the reason to refuse it.
  void Submit(const Call& call, const v1::GenerateRequest& request, const absl::Status& door);
  void Submit(const CompletionCall& call, const v1::CompleteRequest& request,
              const absl::Status& door);
  // From any thread: the client has gone. The reply is still finished, sooner or later.
  template <typename Response>
  void Cancel(const std::shared_ptr<Outbox<Response>>& reply) {
    reply->Abandon();
    loop_.Post([this, reply] { coordinator_.Cancel(reply); });
  }

 private:
  // Adds to what the call holds, unless that would be too much.
  absl::Status Hold(Call& call, size_t bytes);

  EventLoop& loop_;
  Coordinator& coordinator_;
  const int64_t max_held_bytes_;
  const std::shared_ptr<std::atomic<int64_t>> held_bytes_ =
      std::make_shared<std::atomic<int64_t>>();
  SerialExecutor decoder_;
};

}  // namespace tessera::server
