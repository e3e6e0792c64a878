#include "common/base/child_process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <iterator>
#include <system_error>
#include <utility>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "common/base/environment.h"
#include "common/base/log.h"

namespace tessera {
namespace {

// Some launchers hand down SIGCHLD as ignored, and the kernel then forgets how children ended.
void KeepExitStatuses() { std::signal(SIGCHLD, SIG_DFL); }

}  // namespace

std::string Exit::ToString() const {
  return signal == 0 ? absl::StrCat("exited with status ", status)
                     : absl::StrCat("was killed by signal ", signal);
}

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Spawn(
    std::vector<std::string> command, std::map<std::string, std::string> environment, int output) {
  KeepExitStatuses();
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
  return std::unique_ptr<ChildProcess>(new ChildProcess(pid));
}

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Fork(const std::function<int()>& work) {
  KeepExitStatuses();
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) {
    return absl::InternalError("cannot start a process: " + std::generic_category().message(errno));
  }
  if (pid > 0) return std::unique_ptr<ChildProcess>(new ChildProcess(pid));
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) std::_Exit(EXIT_FAILURE);
  // No exception may unwind, and no destructor run: the parent's would kill its other children.
  try {
    std::_Exit(work());
  } catch (const std::exception& error) {
    LogFatal(program_invocation_short_name, error.what());
    std::_Exit(EXIT_FAILURE);
  }
}

size_t ChildProcess::AwaitAny(std::span<const std::unique_ptr<ChildProcess>> children) {
  for (;;) {
    siginfo_t news = {};
    if (waitid(P_ALL, 0, &news, WEXITED | WSTOPPED | WNOWAIT) != 0) continue;
    const auto child = std::ranges::find_if(
        children, [&](const auto& each) { return each && each->pid_ == news.si_pid; });
    if (child == children.end()) {
      waitpid(news.si_pid, nullptr, WUNTRACED);
      continue;
    }
    (*child)->Kill();
    return child - children.begin();
  }
}

ChildProcess::~ChildProcess() {
  Kill();
  if (watcher_.joinable()) watcher_.join();
  waitpid(pid_, nullptr, 0);
}

void ChildProcess::Signal(int signal) const { kill(pid_, signal); }

void ChildProcess::Kill() const { Signal(SIGKILL); }

Exit ChildProcess::Await() const {
  siginfo_t end = {};
  while (waitid(P_PID, pid_, &end, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
  }
  return end.si_code == CLD_EXITED ? Exit{.status = end.si_status} : Exit{.signal = end.si_status};
}

void ChildProcess::OnExit(std::function<void(const Exit&)> on_exit) {
  watcher_ = std::thread([this, on_exit = std::move(on_exit)] { on_exit(Await()); });
}

absl::StatusOr<std::string> OutputOf(std::vector<std::string> command) {
  const std::string program = command[0];
  const int file = memfd_create("output", MFD_CLOEXEC);
  const absl::Cleanup closer = [file] { close(file); };
  const auto child = ChildProcess::Spawn(std::move(command), {}, file);
  if (!child.ok()) return child.status();
  const Exit exit = (*child)->Await();
  std::ifstream stream(absl::StrCat("/proc/self/fd/", file));
  std::string output(std::istreambuf_iterator<char>(stream), {});
  if (exit.ok()) return output;
  absl::StripTrailingAsciiWhitespace(&output);
  return absl::InternalError(output.empty() ? absl::StrCat(program, " ", exit.ToString()) : output);
}

}  // namespace tessera
