#include "worker/training/ranks/stop_request.h"

#include <atomic>
#include <csignal>

namespace tessera::training {
namespace {

std::atomic<bool> stop_requested = false;

}  // namespace

void CatchStopRequests() {
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { stop_requested = true; };
  action.sa_flags = SA_RESTART;
  // A rank may get this one twice: from Slurm, and from its parent.
  sigaction(SIGTERM, &action, nullptr);
  action.sa_flags |= static_cast<int>(SA_RESETHAND);
  sigaction(SIGINT, &action, nullptr);
}

bool IsStopRequested() { return stop_requested; }

}  // namespace tessera::training
