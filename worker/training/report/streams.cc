#include "worker/training/report/streams.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <functional>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

#include <absl/time/clock.h>

#include "common/base/blocking_queue.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "worker/training/ranks/stop_request.h"

namespace tessera::training {
namespace {

// Never destroyed, since its thread may be inside a write for ever.
class StreamWriter {
 public:
  StreamWriter() {
    std::thread([this] {
      for (;; --waiting_) (*writes_.Pop())();
    }).detach();
  }

  void Post(std::function<void()> write) {
    ++waiting_;
    writes_.Push(std::move(write));
  }

  bool is_behind() const { return waiting_ > 0; }

  // Whether all has been written.
  bool Drain(bool is_needed) const {
    constexpr absl::Duration kTick = absl::Milliseconds(2);
    for (absl::Duration patience = absl::Seconds(1); is_behind(); absl::SleepFor(kTick)) {
      if (!is_needed || IsStopRequested()) patience -= kTick;
      if (patience < absl::ZeroDuration()) return false;
    }
    return true;
  }

 private:
  BlockingQueue<std::function<void()>> writes_;
  std::atomic<int64_t> waiting_ = 0;
};

StreamWriter& ErrorWriter() {
  static auto* const writer = new StreamWriter;
  return *writer;
}

}  // namespace

void GuardWrites() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // The next file to be opened would take a closed stream's number, and get what is printed.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

void QueueLog(std::string message) {
  ErrorWriter().Post([message = std::move(message)] { Log(message); });
}

void QueueWarning(std::string message) {
  ErrorWriter().Post([message = std::move(message)] { Warn(message); });
}

void QueueFatal(std::string message) {
  ErrorWriter().Post([message = std::move(message)] { LogFatal("tessera-train", message); });
}

void QueueText(std::string text) {
  ErrorWriter().Post([text = std::move(text)] { std::fputs(text.c_str(), stderr); });
}

bool IsLogBehind() { return ErrorWriter().is_behind(); }

void DrainLog(bool is_needed) { ErrorWriter().Drain(is_needed); }

absl::Status PrintResult(std::string text) {
  static auto* const writer = new StreamWriter;
  DrainLog(/*is_needed=*/false);  // Both may go to one terminal.
  const auto status = std::make_shared<absl::Status>();
  writer->Post([status, text = std::move(text)] {
    // Not stdio, which forgets why a long text failed before it is flushed.
    *status = dprintf(STDOUT_FILENO, "%s", text.c_str()) < 0
                  ? absl::FailedPreconditionError("cannot write standard output: " +
                                                  std::generic_category().message(errno))
                  : FlushOutput();
  });
  return writer->Drain(/*is_needed=*/true)
             ? *status
             : absl::CancelledError("stopped while standard output was not being read");
}

}  // namespace tessera::training
