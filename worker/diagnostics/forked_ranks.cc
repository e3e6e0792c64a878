#include "worker/diagnostics/forked_ranks.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <exception>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "common/base/child_process.h"

namespace tessera::diagnostics {
namespace {

// Entries go both ways. A rank's last message has one of these keys, which no entry has.
const std::string kResultKey = "\nresult";
const std::string kFailureKey = "\nfailure";

// Keys and values over a stream socket. Either call returns false once the other end is gone.
bool SendPair(int socket, const std::string& key, const std::string& value) {
  const std::array<size_t, 2> sizes = {key.size(), value.size()};
  const std::string message =
      std::string(reinterpret_cast<const char*>(sizes.data()), sizeof sizes) + key + value;
  return send(socket, message.data(), message.size(), MSG_NOSIGNAL) == std::ssize(message);
}

bool ReceivePair(int socket, std::string& key, std::string& value) {
  const auto fill = [socket](void* bytes, size_t count) {
    return count == 0 || recv(socket, bytes, count, MSG_WAITALL) == static_cast<ssize_t>(count);
  };
  std::array<size_t, 2> sizes = {};
  if (!fill(sizes.data(), sizeof sizes)) return false;
  key.resize(sizes[0]);
  value.resize(sizes[1]);
  return fill(key.data(), key.size()) && fill(value.data(), value.size());
}

// A process, which is killed with this object.
class ForkedRank {
 public:
  explicit ForkedRank(const std::function<absl::StatusOr<std::string>(Store&)>& work) {
    std::array<int, 2> ends = {};
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot start a rank");
    auto process = ChildProcess::Fork([&] { return Live(ends[1], work); });
    if (!process.ok()) throw std::runtime_error(std::string(process.status().message()));
    process_ = *std::move(process);
    socket_ = ends[0];
    close(ends[1]);
  }
  ForkedRank(const ForkedRank&) = delete;
  ~ForkedRank() {
    process_.reset();
    close(socket_);
  }

  int socket() const { return socket_; }

  // Once its socket has closed.
  std::string HowItEnded() const {
    const Exit exit = process_->Await();
    if (exit.signal == 0) return exit.ToString();
    return absl::StrCat(
        exit.ToString(), " (",
        exit.signal == SIGKILL ? "perhaps for lack of memory" : strsignal(exit.signal), ")");
  }

 private:
  static int Live(int socket, const std::function<absl::StatusOr<std::string>(Store&)>& work) {
    std::mutex sending;
    Store store([&](const std::string& key, const std::string& value) {
      const std::lock_guard lock(sending);
      SendPair(socket, key, value);
    });
    std::thread reader([&] {
      for (std::string key, value; ReceivePair(socket, key, value);) store.Deliver(key, value);
    });
    absl::StatusOr<std::string> result;
    try {
      result = work(store);
    } catch (const std::exception& error) {
      result = absl::InternalError(error.what());
    }
    store.Set(result.ok() ? kResultKey : kFailureKey,
              result.value_or(std::string(result.status().message())));
    reader.join();
    return EXIT_SUCCESS;
  }

  std::unique_ptr<ChildProcess> process_;
  int socket_ = -1;
};

}  // namespace

void FailForked(const Store& store, const std::string& message) {
  store.Set(kFailureKey, message);
  for (;;) pause();
}

absl::StatusOr<std::vector<std::string>> RunForked(
    int ranks, const std::function<absl::StatusOr<std::string>(int rank, Store& store)>& work,
    absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  std::list<ForkedRank> processes;
  std::vector<pollfd> sockets;
  for (int rank = 0; rank < ranks; ++rank) {
    const ForkedRank& process =
        processes.emplace_back([&](Store& store) { return work(rank, store); });
    sockets.push_back({.fd = process.socket(), .events = POLLIN});
  }
  std::vector<std::string> results(ranks);
  for (int running = ranks; running > 0;) {
    const absl::Duration left = deadline - absl::Now();
    if (left <= absl::ZeroDuration())
      return absl::DeadlineExceededError("it did not end within " + absl::FormatDuration(timeout));
    const int64_t milliseconds = 1 + absl::ToInt64Milliseconds(std::min(left, absl::Minutes(1)));
    if (poll(sockets.data(), sockets.size(), static_cast<int>(milliseconds)) <= 0) continue;
    for (int rank = 0; rank < ranks; ++rank) {
      if (sockets[rank].revents == 0) continue;
      std::string key;
      std::string value;
      if (!ReceivePair(sockets[rank].fd, key, value)) {
        return absl::InternalError(
            absl::StrCat(ranks == 1 ? "its process" : absl::StrCat("rank ", rank), " ",
                         std::next(processes.begin(), rank)->HowItEnded()));
      }
      if (key == kFailureKey) return absl::InternalError(value);
      if (key == kResultKey) {
        results[rank] = value;
        --running;
      } else {
        for (const pollfd& each : sockets) SendPair(each.fd, key, value);
      }
    }
  }
  return results;
}

}  // namespace tessera::diagnostics
