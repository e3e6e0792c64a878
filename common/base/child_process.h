#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <absl/status/statusor.h>

namespace tessera {

// A process in a session of its own, so that Ctrl-C reaches only its parent. Its id stays its own
// until this object is destroyed, which kills it and waits.
class ChildProcess {
 public:
  // `command` starts with the program's path. `environment` is added to this process's. `on_exit`
  // is called once, from another thread, with words such as "was killed by signal 9". `output`, if
  // given, is the descriptor that both its outputs go to.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Spawn(
      std::vector<std::string> command, std::map<std::string, std::string> environment,
      std::function<void(const std::string& how)> on_exit, int output = -1);
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  void Kill() const;

 private:
  ChildProcess(pid_t pid, std::function<void(const std::string&)> on_exit);

  pid_t pid_;
  std::thread watcher_;
};

// Runs a program to its end and returns what it printed, which is the error's message if it fails.
absl::StatusOr<std::string> OutputOf(std::vector<std::string> command);

}  // namespace tessera
