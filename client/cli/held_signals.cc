#include "client/cli/held_signals.h"

#include <atomic>
#include <csignal>
#include <mutex>

namespace tessera::cli {
namespace {

constexpr int kNotHolding = 0;
constexpr int kHolding = -1;
// One of those, or the signal that waits. A mask would not do, as gRPC's threads take signals too.
std::atomic<int> held_signal = kNotHolding;

void EndBySignal(int number) {
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void HoldOrEnd(int number) {
  int expected = kHolding;
  if (!held_signal.compare_exchange_strong(expected, number)) EndBySignal(number);
}

}  // namespace

HeldSignals::HeldSignals() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction before = {};
      sigaction(number, nullptr, &before);
      if (before.sa_handler != SIG_IGN) std::signal(number, HoldOrEnd);  // nohup ignores one.
    }
  });
  held_signal = kHolding;
}

HeldSignals::~HeldSignals() {
  if (const int number = held_signal.exchange(kNotHolding); number > 0) EndBySignal(number);
}

}  // namespace tessera::cli
