#include "server/metrics/trace_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "common/base/log.h"

namespace tessera::server {

class TraceFile::Writer {
 public:
  Writer(std::filesystem::path file, size_t most_unwritten)
      : file_(std::move(file)), most_unwritten_(most_unwritten) {}

  // Takes whole events.
  void Append(const std::string& text) {
    const std::lock_guard lock(mutex_);
    if (unwritten_.size() > most_unwritten_) {
      Fail(absl::StrCat("more than ", most_unwritten_, " bytes wait for its disk or its reader"));
    }
    if (failure_.empty()) unwritten_ += text;
    changed_.notify_all();
  }

  void Run() {
    // So that a closed pipe or a limit on files' size is an error, and not the server's end.
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    const int descriptor = open(file_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    int error = descriptor < 0 ? errno : CopyTo(descriptor);
    if (descriptor >= 0 && close(descriptor) != 0 && error == 0) error = errno;
    const std::lock_guard lock(mutex_);
    if (error != 0) Fail(std::generic_category().message(error));
    unwritten_ = std::string();
    is_done_ = true;
    changed_.notify_all();
  }

  // Lets Run return once all is written, and tells whether it has.
  bool Finish(absl::Duration patience) {
    std::unique_lock lock(mutex_);
    is_closing_ = true;
    changed_.notify_all();
    return changed_.wait_for(lock, absl::ToChronoNanoseconds(patience), [&] { return is_done_; });
  }

  absl::Status Verdict() {
    const std::lock_guard lock(mutex_);
    if (!is_done_) Fail("its disk or its reader did not take the rest before the server stopped");
    return failure_.empty() ? absl::OkStatus() : absl::DataLossError(failure_);
  }

 private:
  // With the lock held.
  void Fail(const std::string& cause) {
    if (!failure_.empty()) return;
    failure_ = absl::StrCat("--trace ", file_.string(), " is cut short: ", cause);
    Warn(failure_);
  }

  // Empty at the end.
  std::string Take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !unwritten_.empty() || is_closing_; });
    return std::exchange(unwritten_, {});
  }

  // Returns errno, or 0.
  int CopyTo(int descriptor) {
    off_t whole = 0;
    for (std::string text = Take(); !text.empty(); text = Take()) {
      for (size_t done = 0; done < text.size();) {
        const ssize_t written = write(descriptor, text.data() + done, text.size() - done);
        if (written < 0) {
          const int error = errno;
          // Half an event would spoil the others. A pipe cannot take it back.
          std::ignore = ftruncate(descriptor, whole);
          return error;
        }
        done += written;
      }
      whole += std::ssize(text);
    }
    return 0;
  }

  const std::filesystem::path file_;
  const size_t most_unwritten_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string unwritten_;
  std::string failure_;
  bool is_closing_ = false;
  bool is_done_ = false;
};

TraceFile::TraceFile(const std::filesystem::path& file, int ranks, size_t most_unwritten)
    : writer_(std::make_shared<Writer>(file, most_unwritten)), thread_(&Writer::Run, writer_) {
  for (int rank = 0; rank < ranks; ++rank) {
    writer_->Append(
        absl::StrFormat(R"(%s{"ph":"M","name":"process_name","pid":%d,"args":{"name":"rank %d"}})",
                        rank == 0 ? "[\n" : ",\n", rank, rank));
  }
}

TraceFile::~TraceFile() {
  writer_->Finish(absl::ZeroDuration()) ? thread_.join() : thread_.detach();
}

// The names are the worker's own literals, which need no escaping.
void TraceFile::Add(int rank, const worker::v1::PlanDone& report) {
  std::string text;
  for (const worker::v1::Span& span : report.spans()) {
    absl::StrAppendFormat(
        &text,
        R"(%s{"ph":"X","name":"%s","pid":%d,"tid":%d,"ts":%.3f,"dur":%.3f,"args":{"plan":%d}})",
        ",\n", span.name(), rank, rank, 1e6 * span.start_seconds(), 1e6 * span.seconds(),
        report.sequence());
  }
  writer_->Append(text);
}

absl::Status TraceFile::Close(absl::Duration patience) {
  writer_->Append("\n]\n");
  writer_->Finish(patience);
  return writer_->Verdict();
}

}  // namespace tessera::server
