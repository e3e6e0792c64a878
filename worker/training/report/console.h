#pragma once

#include <cstdint>
#include <span>

#include <absl/status/status.h>

#include "worker/training/report/figures.h"

namespace tessera::training {

// A bar on standard error, redrawn in place. In a log it is a line for each twentieth of the run.
class TrainingBar {
 public:
  explicit TrainingBar(int64_t steps);
  ~TrainingBar();

  // `losses` has one for each step so far.
  void Show(std::span<const float> losses, const Figures& figures);

 private:
  int64_t steps_;
  bool on_terminal_;
  bool is_line_open_ = false;
};

// On standard output.
absl::Status PrintSummary(std::span<const float> losses, const Figures& figures, bool as_json);

}  // namespace tessera::training
