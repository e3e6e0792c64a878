// The one way in which Tessera's programs start other processes and learn of their end.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include <absl/status/statusor.h>

namespace tessera {

// How a process ended.
struct Exit {
  int status = 0;  // What it passed to `exit`, if `signal` is 0.
  int signal = 0;  // The one that killed it.

  bool ok() const { return status == 0 && signal == 0; }
  bool operator==(const Exit&) const = default;

  // To follow the process's name: "exited with status 1", "was killed by signal 9".
  std::string ToString() const;
};

// Its id stays its own until this object is destroyed, which kills it and waits. It has no thread
// before OnExit, so a process with such children may go on forking.
class ChildProcess {
 public:
  // Starts a program in a session of its own, so that Ctrl-C reaches only its parent. `command`
  // starts with the program's path. `environment` is added to this process's. `output`, if given,
  // is the descriptor that both its outputs go to.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Spawn(
      std::vector<std::string> command, std::map<std::string, std::string> environment = {},
      int output = -1);

  // Runs `work` in a copy of this process, which dies with the calling thread, and exits with what
  // `work` returns. The caller has used neither gRPC nor CUDA, and no other thread holds a lock.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Fork(const std::function<int()>& work);

  // Waits until one of `children` has ended, and returns its index. Null entries are passed over.
  // One that is stopped is killed. They are all the children that this process has started: any
  // other is an orphan that a container's first process was left with, and is reaped.
  static size_t AwaitAny(std::span<const std::unique_ptr<ChildProcess>> children);

  ChildProcess(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  void Signal(int signal) const;
  void Kill() const;

  // Waits for the end. Any thread may call it, any number of times.
  Exit Await() const;

  // Has another thread call `on_exit` at the end, which the destructor waits for. At most once.
  void OnExit(std::function<void(const Exit&)> on_exit);

 private:
  explicit ChildProcess(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  std::thread watcher_;
};

// Runs a program to its end and returns what it printed, which is the error's message if it fails.
absl::StatusOr<std::string> OutputOf(std::vector<std::string> command);

}  // namespace tessera
