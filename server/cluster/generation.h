#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/time/time.h>

#include "server/runtime/outbox.h"
#include "server/scheduler/demand.h"
#include "tessera/worker/v1/worker.pb.h"

namespace tessera::server {

// A request that has been checked, with every default filled in.
struct Order {
  std::string prompt;
  std::optional<std::string> negative_prompt;
  uint64_t seed = 0;
  int count = 1;
  v1::Settings settings;
  Priority priority = Priority::kNormal;
  int preview_interval = 0;
  worker::v1::Extras extras;

  // Of each picture. The sampler may take a few more.
  int expected_steps() const {
    const float share = settings.has_strength() ? settings.strength() : 1;
    return std::max(1, static_cast<int>(static_cast<float>(settings.steps()) * share));
  }
};

using ReplyOutbox = std::shared_ptr<Outbox<v1::GenerateResponse>>;

// Who is waiting for a reply.
struct Call {
  std::string id;  // For the log.
  ReplyOutbox reply;
  std::shared_ptr<void> held;  // Whatever is to be let go when the request ends.
};

// One request under way. Turns what the workers report of its pictures, by index, into the client's
// stream. A picture may be admitted again after a failure, which the client does not notice.
class Generation {
 public:
  Generation(Call call, Order order, absl::Time arrival);

  const Order& order() const { return order_; }
  absl::Time arrival() const { return arrival_; }
  const Call& call() const { return call_; }

  worker::v1::Admission Admit(int index, absl::Duration waited);
  void RecordStep(int index, const worker::v1::JobProgress& progress,
                  const worker::v1::PlanDone& plan);
  void RecordPicture(int index, worker::v1::Picture picture);

  // These three send nothing that is no news, and nothing to a client that has fallen behind.
  void SendQueuePosition(int position);
  void SendProgress(double step_seconds);
  void SendPreview(int index, worker::v1::Picture preview);

  // Whether so much of the reply is unread that no more pictures should be started for it.
  bool is_backed_up() const;

  // Sends the picture if it has come and every rank has reported its last step, so that metrics
  // are current when the reply ends. Returns its timings if it was sent.
  std::optional<v1::Timings> TryDeliver(int index);
  bool all_delivered() const { return delivered_ == order_.count; }

  // Ends the stream, with the summary if `status` is OK.
  void Finish(const absl::Status& status, absl::Time now);

 private:
  struct Slot {
    int completed_steps = 0;  // The most ever reported, so that a replay shows no step back.
    int previewed_steps = 0;
    bool denoised = false;
    std::optional<std::string> file;
    v1::Timings timings;
  };

  bool KeepsUp() const;

  Call call_;
  Order order_;
  absl::Time arrival_;
  std::vector<Slot> slots_;
  int steps_per_picture_;
  bool has_started_ = false;
  int queue_position_ = -1;  // As last sent.
  int delivered_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace tessera::server
