#pragma once

#include <cstdint>

#include <absl/time/time.h>

namespace tessera::cli {

// One line on standard error, redrawn in place. Where that is no terminal, as in a log, it prints
// a new line for each quarter of the work instead.
class ProgressBar {
 public:
  ProgressBar();
  ~ProgressBar() { EndLine(); }

  void ShowPlace(int queue_position);
  void Update(int64_t done, int64_t total);
  // Leaves the bar as it stands, so that other output starts on a line of its own.
  void EndLine();
  // Takes the bar away until its next update, so that other output goes above it.
  void Erase();

 private:
  bool on_terminal_;
  absl::Time start_;
  bool line_open_ = false;
  bool printed_place_ = false;
  int64_t printed_quarters_ = 0;
};

}  // namespace tessera::cli
