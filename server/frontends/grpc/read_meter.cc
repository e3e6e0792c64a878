#include "server/frontends/grpc/read_meter.h"

#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>
#include <linux/tcp.h>
#include <netinet/in.h>

#include "common/net/grpc_status.h"
#include "server/frontends/grpc/grpc_port.h"
#include "server/requests/access_control.h"

namespace tessera::server {
namespace {

// A connection's reads cannot be told apart, and so are refused together. This many of one key fit
// in its share of the budget, whatever their size; more wait, and hold only their windows.
constexpr int kUploadsPerConnection = 3;
constexpr std::chrono::seconds kStallTime(1);
constexpr std::chrono::milliseconds kMeterPeriod(20);

}  // namespace

absl::Status MessageTooLargeError(int64_t max_bytes) {
  // Clients know gRPC's own words for this.
  return absl::ResourceExhaustedError(
      absl::StrCat("the message is larger than max (", max_bytes, " bytes)"));
}

ReadMeter::ReadMeter(absl::Duration timeout) : timeout_(timeout), thread_([this] { Run(); }) {}

ReadMeter::~ReadMeter() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
    changed_.notify_one();
  }
  thread_.join();
}

void ReadMeter::Add(const void* id, Read read) {
  const std::lock_guard lock(mutex_);
  if (connections_.empty()) changed_.notify_one();
  Connection& connection = connections_[read.socket];
  connection.is_shared = !connection.started.empty();
  Entries small;
  Turns* turns = read.upload ? &connection.turns[read.key] : nullptr;
  Entries& waiting = turns != nullptr ? turns->waiting : small;
  entries_[id] = waiting.insert(waiting.end(), Entry{std::move(read), id});
  turns != nullptr ? StartWaiting(*turns, kUploadsPerConnection, connection)
                   : StartFirst(small, connection);
}

bool ReadMeter::End(const void* id, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  const Entries::iterator place = entries_.extract(id).mapped();
  const Entry entry = std::move(*place);
  Connection& connection = connections_.at(entry.socket);
  connection.started.erase(place);
  if (!connection.started.empty()) {
    Count(entry.socket, connection);
    connection.arriving =
        std::clamp<int64_t>(connection.arriving - bytes, 0,
                            connection.received - connection.started.front().received_before);
  }
  if (entry.has_turn) {
    Turns& turns = connection.turns.at(entry.key);
    --turns.taken;
    StartWaiting(turns, kUploadsPerConnection, connection);
  }
  if (connection.started.empty()) connections_.erase(entry.socket);
  return !entry.is_refused;
}

void ReadMeter::Cancel(const void* id) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second->is_started) return;
  const Entries::iterator entry = found->second;
  entries_.erase(found);
  entry->refuse(absl::CancelledError());
  connections_.at(entry->socket).turns.at(entry->key).waiting.erase(entry);
}

void ReadMeter::Count(int socket, Connection& connection) {
  tcp_info info = {};
  socklen_t size = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  const int64_t more =
      std::max<int64_t>(static_cast<int64_t>(info.tcpi_bytes_received) - connection.received, 0);
  connection.received += more;
  connection.arriving += more;
}

void ReadMeter::StartFirst(Entries& waiting, Connection& connection) {
  Entry& entry = waiting.front();
  Count(entry.socket, connection);
  if (connection.started.empty()) connection.arriving = 0;
  connection.started.splice(connection.started.end(), waiting, waiting.begin());
  entry.start_time = Clock::now();
  entry.received_before = connection.received;
  entry.is_started = true;
  entry.start();
}

void ReadMeter::StartWaiting(Turns& turns, int64_t most, Connection& connection) {
  for (; turns.taken < most && !turns.waiting.empty(); ++turns.taken) {
    turns.waiting.front().has_turn = true;
    StartFirst(turns.waiting, connection);
  }
}

// Uploads that have stalled give up their turns, to twice as many: behind a proxy, those who wait
// may be other people.
void ReadMeter::PassStalled(Connection& connection) {
  const bool gets_on = connection.received - connection.progress >= kStreamWindowBytes;
  if (!gets_on && Clock::now() - connection.progress_time < kStallTime) return;
  connection.progress = connection.received;
  connection.progress_time = Clock::now();
  if (gets_on) {
    // The link may be busy with the first windows of those that wait, which is no fault of a
    // read's.
    if (connection.arriving > WindowBytes(connection)) return;
    for (Entry& entry : connection.started) entry.start_time = connection.progress_time;
    return;
  }
  for (Entry& entry : connection.started) entry.has_turn = false;
  for (auto& [key, turns] : connection.turns) {
    const int64_t stalled = std::exchange(turns.taken, 0);
    StartWaiting(turns, std::max<int64_t>(2 * stalled, kUploadsPerConnection), connection);
  }
}

int64_t ReadMeter::WindowBytes(const Connection& connection) {
  int64_t calls = std::ssize(connection.started);
  for (const auto& [key, turns] : connection.turns) calls += std::ssize(turns.waiting);
  return calls * kStreamWindowBytes;
}

absl::Status ReadMeter::Charge(Connection& connection) {
  int64_t left = connection.arriving - WindowBytes(connection);
  absl::Status status;
  for (const Entry& entry : connection.started) {
    if (!entry.upload) continue;
    // With room for the frames of HTTP/2 and TLS.
    const int64_t part = std::clamp<int64_t>(left, 0, entry.max_bytes + entry.max_bytes / 64);
    left -= part;
    if (!entry.is_refused) status.Update(entry.upload->Resize(part));
  }
  if (left <= 0) return status;
  if (!connection.is_shared) return MessageTooLargeError(connection.started.front().max_bytes);
  return OverloadedError(
      "more is arriving on this connection than its calls may send; try again later",
      absl::Seconds(1));
}

void ReadMeter::Review(Connection& connection) const {
  const absl::Status charged = Charge(connection);
  const Clock::time_point overdue = Clock::now() - absl::ToChronoNanoseconds(timeout_);
  for (Entry& entry : connection.started) {
    const bool is_late = entry.start_time < overdue;
    if ((is_late || !charged.ok()) && !std::exchange(entry.is_refused, true))
      entry.refuse(is_late ? UploadTimeoutError(timeout_) : charged);
  }
}

void ReadMeter::Run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return is_stopping_ || !connections_.empty(); });
    if (changed_.wait_for(lock, kMeterPeriod, [&] { return is_stopping_; })) return;
    for (auto& [socket, connection] : connections_) {
      Count(socket, connection);
      Review(connection);
      PassStalled(connection);
    }
  }
}

}  // namespace tessera::server
