#pragma once

namespace tessera::cli {

// While one lives, the first SIGINT, SIGTERM or SIGHUP waits, and ends the process afterwards. So
// Ctrl-C leaves no draft and loses no result that has arrived. A second signal ends it at once.
// Only one may live at a time.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  ~HeldSignals();
};

}  // namespace tessera::cli
