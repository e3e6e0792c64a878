#include "worker/training/ranks/stop_request.h"

#include <atomic>
#include <chrono>
#include <csignal>

namespace tessera::training {
namespace {

using SignalClock = std::chrono::steady_clock;

std::atomic<bool> stop_requested = false;
std::atomic<SignalClock::time_point> first_interrupt = SignalClock::time_point::max();

// One request may arrive twice: `timeout` signals its child and then their group, and a rank hears
// from Slurm and from its parent.
void OnStopSignal(int number) {
  stop_requested = true;
  if (number != SIGINT) return;
  const SignalClock::time_point now = SignalClock::now();
  SignalClock::time_point first = SignalClock::time_point::max();
  if (first_interrupt.compare_exchange_strong(first, now)) return;
  if (now - first < std::chrono::seconds(1)) return;
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

}  // namespace

void CatchStopRequests() {
  struct sigaction action = {};
  action.sa_handler = OnStopSignal;
  action.sa_flags = SA_RESTART;
  // The last three are how batch systems announce a job's time limit.
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU}) {
    sigaction(number, &action, nullptr);
  }
  struct sigaction hangup = {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

bool IsStopRequested() { return stop_requested; }

}  // namespace tessera::training
