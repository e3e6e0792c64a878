#include "common/base/child_process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <future>
#include <iterator>
#include <system_error>
#include <utility>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "common/base/environment.h"

namespace tessera {

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Spawn(
    std::vector<std::string> command, std::map<std::string, std::string> environment,
    std::function<void(const std::string&)> on_exit, int output) {
  environment.merge(CurrentEnvironment());
  std::vector<char*> variables;
  for (auto& [name, value] : environment) {
    value = absl::StrCat(name, "=", value);
    variables.push_back(value.data());
  }
  variables.push_back(nullptr);
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (output >= 0) {
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO);
  }
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, arguments[0], &files, &attributes, arguments.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) {
    return absl::InternalError(
        absl::StrCat("cannot start ", command[0], ": ", std::generic_category().message(error)));
  }
  return std::unique_ptr<ChildProcess>(new ChildProcess(pid, std::move(on_exit)));
}

ChildProcess::ChildProcess(pid_t pid, std::function<void(const std::string&)> on_exit)
    : pid_(pid), watcher_([pid, on_exit = std::move(on_exit)] {
        siginfo_t end = {};
        while (waitid(P_PID, pid, &end, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
        }
        on_exit(absl::StrCat(
            end.si_code == CLD_EXITED ? "exited with status " : "was killed by signal ",
            end.si_status));
      }) {}

ChildProcess::~ChildProcess() {
  Kill();
  watcher_.join();
  waitpid(pid_, nullptr, 0);
}

void ChildProcess::Kill() const { kill(pid_, SIGKILL); }

absl::StatusOr<std::string> OutputOf(std::vector<std::string> command) {
  const std::string program = command[0];
  const int file = memfd_create("output", MFD_CLOEXEC);
  const absl::Cleanup closer = [file] { close(file); };
  std::promise<std::string> exit;
  const auto child = ChildProcess::Spawn(
      std::move(command), {}, [&](const std::string& how) { exit.set_value(how); }, file);
  if (!child.ok()) return child.status();
  const std::string how = exit.get_future().get();
  std::ifstream stream(absl::StrCat("/proc/self/fd/", file));
  std::string output(std::istreambuf_iterator<char>(stream), {});
  if (how == "exited with status 0") return output;
  absl::StripTrailingAsciiWhitespace(&output);
  return absl::InternalError(output.empty() ? absl::StrCat(program, " ", how) : output);
}

}  // namespace tessera
