#include "client/cli/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <utility>

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

namespace tessera::cli {

ProgressBar::ProgressBar() : on_terminal_(isatty(STDERR_FILENO) == 1), start_(absl::Now()) {}

void ProgressBar::ShowPlace(int queue_position) {
  const std::string line = absl::StrFormat("waiting: number %d in the queue", queue_position);
  if (on_terminal_) {
    std::cerr << absl::StrFormat("\r%-40s", line);
    line_open_ = true;
  } else if (!std::exchange(printed_place_, true)) {
    std::cerr << line << '\n';
  }
}

void ProgressBar::Update(int64_t done, int64_t total) {
  constexpr int kWidth = 30;
  if (total <= 0) return;
  const auto filled = std::clamp<int64_t>(done * kWidth / total, 0, kWidth);
  const std::string line = absl::StrFormat("[%s%s] %d/%d steps, %.1f s", std::string(filled, '#'),
                                           std::string(kWidth - filled, '.'), done, total,
                                           absl::ToDoubleSeconds(absl::Now() - start_));
  if (on_terminal_) {
    std::cerr << '\r' << line;
    line_open_ = true;
  } else if (const int64_t quarters = done * 4 / total; quarters > printed_quarters_) {
    printed_quarters_ = quarters;
    std::cerr << line << '\n';
  }
}

void ProgressBar::EndLine() {
  if (std::exchange(line_open_, false)) std::cerr << '\n';
}

void ProgressBar::Erase() {
  if (std::exchange(line_open_, false)) std::cerr << "\r\x1B[K";
}

}  // namespace tessera::cli
