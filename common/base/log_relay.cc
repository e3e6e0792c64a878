#include "common/base/log_relay.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/blocking_queue.h"
#include "common/base/log.h"

namespace tessera {
namespace {

constexpr int64_t kMaxWaitingLogBytes = 2 << 20;
// Past this, text with no line end is passed on as it is. Two escaped prompts fit.
constexpr size_t kMaxLogLineBytes = 512 << 10;

void AwaitDescriptor(int descriptor, int16_t event) {
  pollfd wanted = {descriptor, event};
  poll(&wanted, 1, /*timeout=*/-1);
}

class LogRelay {
 public:
  LogRelay(int source, int sink) : source_(source), sink_(sink) {}

  void Collect() {
    std::array<char, 1 << 16> block;
    for (std::string text;;) {
      AwaitDescriptor(source_, POLLIN);
      is_collecting_ = true;
      const ssize_t count = read(source_, block.data(), block.size());
      if (count == 0) return;
      if (count > 0) text.append(block.data(), count);
      size_t begin = 0;
      for (size_t end = text.find('\n'); end != std::string::npos; end = text.find('\n', begin)) {
        Keep(text.substr(begin, end + 1 - begin));
        begin = end + 1;
      }
      text.erase(0, begin);
      if (text.size() > kMaxLogLineBytes) Keep(std::exchange(text, {}));
      is_collecting_ = false;
    }
  }

  // A line at a time, since other processes may share the sink.
  void Deliver() {
    for (int64_t reported = 0; const auto line = lines_.Pop();) {
      const bool is_written = WriteLine(*line);
      if (!is_written) ++dropped_;
      if (is_written && waiting_bytes_ == std::ssize(*line) && dropped_ > reported) {
        const int64_t dropped = dropped_;
        Warn(absl::StrCat(dropped - std::exchange(reported, dropped),
                          " log lines were dropped: standard error did not take them"));
      }
      waiting_bytes_ -= std::ssize(*line);
    }
  }

  // Asks in the order that a line travels. Safe in a signal handler.
  bool IsEmpty() const {
    int unread = 0;
    ioctl(source_, FIONREAD, &unread);
    return unread == 0 && !is_collecting_ && waiting_bytes_ == 0;
  }

  int64_t dropped() const { return dropped_; }

 private:
  void Keep(std::string line) {
    if (waiting_bytes_ > kMaxWaitingLogBytes) {
      ++dropped_;
      return;
    }
    waiting_bytes_ += std::ssize(line);
    lines_.Push(std::move(line));
  }

  bool WriteLine(std::string_view line) const {
    while (!line.empty()) {
      const ssize_t count = write(sink_, line.data(), line.size());
      if (count >= 0) {
        line.remove_prefix(count);
      } else if (errno == EAGAIN) {
        AwaitDescriptor(sink_, POLLOUT);
      } else if (errno != EINTR) {
        return false;
      }
    }
    return true;
  }

  const int source_;
  const int sink_;
  BlockingQueue<std::string> lines_;
  std::atomic<bool> is_collecting_ = false;
  std::atomic<int64_t> waiting_bytes_ = 0;
  std::atomic<int64_t> dropped_ = 0;
};

// Never destroyed, since a thread may be stuck in a write when the process ends.
std::atomic<LogRelay*> log_relay = nullptr;

}  // namespace

void StartLogRelay() {
  const int sink = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  std::array<int, 2> ends = {};
  if (sink < 0 || pipe2(ends.data(), O_CLOEXEC) != 0) return;
  dup2(ends[1], STDERR_FILENO);
  close(ends[1]);
  log_relay = new LogRelay(ends[0], sink);

  // The threads take no signal, so a sink that has been closed is an error and not SIGPIPE.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(&LogRelay::Collect, log_relay.load()).detach();
  std::thread(&LogRelay::Deliver, log_relay.load()).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);

  std::atexit(FlushLogRelay);
  std::signal(SIGABRT, [](int) {
    FlushLogRelay();
    std::signal(SIGABRT, SIG_DFL);
    std::raise(SIGABRT);
  });
}

void FlushLogRelay() {
  const LogRelay* relay = log_relay;
  for (int waited_ms = 0; relay != nullptr && !relay->IsEmpty() && waited_ms < 1000; ++waited_ms)
    poll(nullptr, 0, /*timeout=*/1);
}

int64_t DroppedLogLines() {
  const LogRelay* relay = log_relay;
  return relay == nullptr ? 0 : relay->dropped();
}

}  // namespace tessera
