#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include <absl/time/time.h>

#include "common/base/blocking_queue.h"
#include "common/launch/store.h"
#include "common/net/address.h"
#include "common/net/channel.h"
#include "tessera/worker/v1/worker.grpc.pb.h"
#include "worker/rpc/conversions.h"

namespace tessera::rpc {

// The exit statuses of a rank's process. After any but these two, a new process should take over.
inline constexpr int kExitDismissed = 0;
inline constexpr int kExitGaveUp = 3;

// A rank's one stream. The process ends when the stream does or falls silent, whatever it is doing,
// so that no worker outlives its coordinator holding a GPU. Never destroy it.
class CoordinatorLink {
 public:
  struct Options {
    Address coordinator;
    std::string token;
    ChannelTls tls;
    wire::Hello hello;
    absl::Duration patience;  // With a coordinator that is not there or does not want the rank.
    bool logs = false;        // Why it waits and why it ends, which a server beside it knows.
  };

  // Returns once the rank is admitted, and ends the process if it is not.
  explicit CoordinatorLink(Options options);

  // The setup, the answer to each check, and then each plan, JobSpec, LoraHold, READ and DROP.
  wire::CoordinatorMessage Receive() { return inbox_.Pop().value_or(wire::CoordinatorMessage()); }
  // Apart from those, so that no question waits for a plan.
  wire::Question ReceiveQuestion() { return questions_.Pop().value_or(wire::Question()); }
  // Likewise, the orders to OPEN a model.
  wire::ModelOrder ReceiveOpen() { return opens_.Pop().value_or(wire::ModelOrder()); }
  // Thread-safe.
  void Send(const wire::WorkerMessage& message);
  Store& store() { return store_; }
  // The server's --worker-timeout.
  absl::Duration timeout() const { return timeout_; }

 private:
  // Fills in `welcome`.
  grpc::Status Dial(wire::CoordinatorMessage& welcome);
  [[noreturn]] void ReadUntilClosed();
  [[noreturn]] void Exit(int status, const std::string& reason) const;

  const Options options_;
  std::unique_ptr<wire::Coordination::Stub> stub_;
  std::unique_ptr<grpc::ClientContext> context_;
  std::unique_ptr<grpc::ClientReaderWriter<wire::WorkerMessage, wire::CoordinatorMessage>> stream_;
  std::mutex write_mutex_;
  BlockingQueue<wire::CoordinatorMessage> inbox_;
  BlockingQueue<wire::Question> questions_;
  BlockingQueue<wire::ModelOrder> opens_;
  Store store_;
  absl::Duration timeout_;
  std::atomic<int> silent_beats_ = 0;
};

}  // namespace tessera::rpc
