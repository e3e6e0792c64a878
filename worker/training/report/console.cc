#include "worker/training/report/console.h"

#include <unistd.h>

#include <cmath>
#include <string>

#include <absl/strings/str_format.h>
#include <absl/time/time.h>
#include <nlohmann/json.hpp>

#include "worker/training/report/streams.h"

namespace tessera::training {

TrainingBar::TrainingBar(int64_t steps) : steps_(steps), on_terminal_(isatty(STDERR_FILENO) == 1) {}

TrainingBar::~TrainingBar() {
  if (is_line_open_) QueueText("\n");
}

void TrainingBar::Show(std::span<const float> losses, const Figures& figures) {
  constexpr int64_t kCells = 20;
  const int64_t done = std::ssize(losses);
  const int64_t filled = done * kCells / steps_;
  if (!on_terminal_ && done > 1 && filled == (done - 1) * kCells / steps_) return;
  if (on_terminal_ && done < steps_ && IsLogBehind()) return;
  const double seconds = figures.ranks()[0].seconds;
  const int64_t left = std::llround(seconds * static_cast<double>(steps_ - done));
  const std::string line =
      absl::StrFormat("[%s%s] %d/%d, loss %.4f, %.2f s a step, %s left", std::string(filled, '#'),
                      std::string(kCells - filled, '.'), done, steps_, RecentLoss(losses), seconds,
                      left == 0 ? "0s" : absl::FormatDuration(absl::Seconds(left)));
  QueueText(on_terminal_ ? "\r" + line + "\x1B[K" : line + "\n");
  is_line_open_ = on_terminal_;
}

absl::Status PrintSummary(std::span<const float> losses, const Figures& figures, bool as_json) {
  nlohmann::ordered_json summary = {{"steps", losses.size()},
                                    {"loss", RecentLoss(losses)},
                                    {"timed_steps", figures.steps()},
                                    {"ranks", nlohmann::json::array()},
                                    {"losses", losses}};
  std::string text = absl::StrFormat("%d steps, loss %.4f\n", losses.size(), RecentLoss(losses));
  if (figures.steps() > 0) {
    text += "rank  s a step  GFLOP a step  GFLOP/s  peak MB  saved activations MB\n";
  }
  int rank = 0;
  for (const auto& [seconds, flops, peak, saved] : figures.ranks()) {
    summary["ranks"].push_back({{"step_seconds", seconds},
                                {"step_flops", flops},
                                {"peak_bytes", std::llround(peak)},
                                {"saved_activation_bytes", std::llround(saved)}});
    absl::StrAppendFormat(&text, "%4d  %8.3f  %12.2f  %7.1f  %7.1f  %20.1f\n", rank++, seconds,
                          flops / 1e9, flops / 1e9 / seconds, peak / 1e6, saved / 1e6);
  }
  return PrintResult(as_json ? summary.dump() + "\n" : text);
}

}  // namespace tessera::training
