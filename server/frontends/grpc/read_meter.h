#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include <absl/status/status.h>
#include <absl/time/time.h>

#include "common/net/server/byte_budget.h"

namespace tessera::server {

// Bounds the gRPC messages that are arriving, in bytes and in time. Once a read has begun, gRPC
// gathers a message of whatever length its sender declares, and checks its own limit only at the
// end. So a thread watches the kernel's count of each connection's bytes, and charges those that
// no finished message accounts for to the connection's reads. Thread-safe.
class ReadMeter {
 public:
  struct Read {
    int socket = -1;
    int64_t max_bytes = 0;
    std::string key;
    // Null for a message that fits in a stream's first window.
    std::shared_ptr<ByteBudget::Reservation> upload;
    // These are called under the meter's lock, at most once each. The second must end the call.
    std::function<void()> start;
    std::function<void(const absl::Status&)> refuse;
  };

  explicit ReadMeter(absl::Duration timeout);
  ~ReadMeter();

  // Starts it, now or when its turn comes. `id` may have one read at a time.
  void Add(const void* id, Read read);
  // A read that was started is over, with a message of so many bytes or none. False if it has been
  // refused.
  bool End(const void* id, int64_t bytes);
  // Refuses a read as cancelled, if it has yet to start.
  void Cancel(const void* id);

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry : Read {
    const void* id = nullptr;
    Clock::time_point start_time;
    int64_t received_before = 0;  // By its connection, at its start.
    bool is_started = false;
    bool has_turn = false;
    bool is_refused = false;
  };
  using Entries = std::list<Entry>;

  // One key's uploads on one connection.
  struct Turns {
    int64_t taken = 0;
    Entries waiting;
  };

  struct Connection {
    Entries started;  // The oldest first.
    std::map<std::string, Turns> turns;
    int64_t received = 0;
    int64_t arriving = 0;  // Never less than what the started reads have gathered, but for windows.
    bool is_shared = false;
    // When it last got on by a window's worth, and what it had received by then.
    Clock::time_point progress_time = Clock::now();
    int64_t progress = 0;
  };

  void Run();
  static void Count(int socket, Connection& connection);
  static void StartFirst(Entries& waiting, Connection& connection);
  static void StartWaiting(Turns& turns, int64_t most, Connection& connection);
  static void PassStalled(Connection& connection);
  // What its calls may send before they are read.
  static int64_t WindowBytes(const Connection& connection);
  static absl::Status Charge(Connection& connection);
  void Review(Connection& connection) const;

  const absl::Duration timeout_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int, Connection> connections_;  // By socket. Each has a started read.
  std::map<const void*, Entries::iterator> entries_;
  bool is_stopping_ = false;
  std::thread thread_;
};

absl::Status MessageTooLargeError(int64_t max_bytes);

}  // namespace tessera::server
