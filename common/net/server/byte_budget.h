#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

#include "common/base/fair_share.h"
#include "common/net/grpc_status.h"

namespace tessera {

// Memory that requests may hold, divided among API keys. Thread-safe.
class ByteBudget {
  struct State;

 public:
  // What one request holds, until it is destroyed. It may outlive the budget.
  class Reservation {
   public:
    Reservation(std::shared_ptr<State> state, std::string key)
        : state_(std::move(state)), key_(std::move(key)) {}
    Reservation(const Reservation&) = delete;
    ~Reservation() { Resize(0).IgnoreError(); }

    // Stays as it is if there is no room, and then says that the server is overloaded.
    absl::Status Resize(int64_t bytes) {
      const std::lock_guard lock(state_->mutex);
      FairShare& share = state_->share;
      // As if asked for anew, so that it makes no difference in how many steps it has grown.
      share.Add(key_, -bytes_);
      if (bytes <= bytes_ || bytes <= state_->small_bytes || share.HasRoom(key_, bytes))
        bytes_ = bytes;
      const bool is_full = share.total() + bytes > share.capacity();
      share.Add(key_, bytes_);
      if (bytes_ == bytes) return absl::OkStatus();
      return OverloadedError(
          absl::StrCat(state_->subject, " are at ", is_full ? "" : "this key's share of ",
                       "their limit of ", share.capacity(), " bytes; try again later"),
          absl::Seconds(1));
    }

   private:
    const std::shared_ptr<State> state_;
    const std::string key_;
    int64_t bytes_ = 0;
  };

  // `subject` begins the refusal. Up to `small_bytes` are granted even when the budget is full.
  ByteBudget(std::string subject, FairShare share, int64_t small_bytes = 0)
      : state_(new State{std::move(subject), std::move(share), small_bytes}) {}

  // Of no bytes as yet.
  std::shared_ptr<Reservation> Reserve(const std::string& key) const {
    return std::make_shared<Reservation>(state_, key);
  }

 private:
  struct State {
    std::string subject;
    FairShare share;
    int64_t small_bytes;
    std::mutex mutex;
  };

  const std::shared_ptr<State> state_;
};

// For a request that has not arrived whole in that time.
inline absl::Status UploadTimeoutError(absl::Duration timeout) {
  return absl::DeadlineExceededError(
      absl::StrCat("the request did not arrive whole within ", absl::ToDoubleSeconds(timeout),
                   " s: send smaller images, or start the server with a longer --upload-timeout"));
}

}  // namespace tessera
